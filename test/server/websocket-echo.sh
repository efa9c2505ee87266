#!/bin/bash
# Serves one WebSocket on standard input and output, and echoes its short frames.
while read -r name value && [ "$name" != $'\r' ]; do
  [ "${name,,}" = sec-websocket-key: ] && key=${value%$'\r'}
done
accept=$(printf %s "${key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11" | sha1sum | cut -c 1-40 | xxd -r -p | base64)
printf 'HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n' "$accept"

bytes() { dd bs=1 count="$1" 2>/dev/null | od -v -An -tu1; }
while head=($(bytes 6)) && [ ${#head[@]} = 6 ]; do
  frame=("${head[0]}" $((head[1] & 127)))
  for byte in $(bytes "${frame[1]}"); do frame+=($((byte ^ head[2 + (${#frame[@]} - 2) % 4]))); done
  printf %02x "${frame[@]}" | xxd -r -p
done
