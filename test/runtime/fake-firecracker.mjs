// Stands in for Firecracker where there is no KVM. It logs each request, and runs no guest.
// Its nth snapshot has page n dirty, filled with n, and its second has a page of zeros too.
import { appendFileSync, closeSync, ftruncateSync, openSync, writeFileSync, writeSync } from 'node:fs';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';

const MEMORY_BYTES = 128 * 2 ** 20;
const ANSWERS = { '--version': 'Firecracker v1.16.1', '--snapshot-version': 'v10.0.0' };
const [flag, socketPath] = process.argv.slice(2);
let snapshots = 0;

function writeSnapshot({ snapshot_path, mem_file_path }) {
  snapshots++;
  writeFileSync(snapshot_path, `state ${snapshots}`);
  const fd = openSync(mem_file_path, 'r+');
  ftruncateSync(fd, MEMORY_BYTES);
  writeSync(fd, Buffer.alloc(4096, snapshots), 0, 4096, snapshots * 4096);
  if (snapshots === 2) writeSync(fd, Buffer.alloc(4096), 0, 4096, 100 * 4096);
  closeSync(fd);
}

if (flag in ANSWERS) console.log(ANSWERS[flag]);
else {
  createServer(async (request, response) => {
    const { method, url: path, headers } = request;
    const body = JSON.parse((await text(request)) || 'null');
    appendFileSync(
      'requests',
      `${JSON.stringify({ method, path, body, isChunked: 'transfer-encoding' in headers })}\n`,
    );
    if (path === '/snapshot/create') writeSnapshot(body);
    response.writeHead(method === 'GET' ? 200 : 204).end();
  }).listen(socketPath);
}
