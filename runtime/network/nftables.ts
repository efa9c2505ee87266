import { close as closeInBackground } from 'node:fs';
import { koffi, systemCall, unavailable } from '../../core/index.js';
import { fcntl } from '../system/fcntl.js';
import { requireDescriptors } from '../system/headroom.js';
import { freeLowDescriptor, keepLowDescriptors } from '../system/low-descriptors.js';

/** The library ends the whole process when it cannot open a socket. Other threads may open some meanwhile. */
const LIBRARY_DESCRIPTORS = 8;
const MAX_ATTEMPTS = 64;
const [SOL_SOCKET, SO_PROTOCOL, NETLINK_NETFILTER, F_DUPFD_CLOEXEC] = [1, 38, 12, 1030];

const getSocketOption = systemCall<[fd: number, level: number, name: number, value: Int32Array, size: Int32Array]>(
  'int getsockopt(int, int, int, void *, void *)',
);

interface Library {
  open(flags: number): unknown;
  bufferErrors(context: unknown): number;
  run(context: unknown, script: string): number;
  errors(context: unknown): string;
  close(context: unknown): void;
}

let library: Library | undefined;

function loadLibrary(): Library {
  try {
    const file = koffi().load('libnftables.so.1');
    return {
      open: file.func('void *nft_ctx_new(uint32_t)'),
      bufferErrors: file.func('int nft_ctx_buffer_error(void *)'),
      run: file.func('int nft_run_cmd_from_buffer(void *, const char *)'),
      errors: file.func('const char *nft_ctx_get_error_buffer(void *)'),
      close: file.func('void nft_ctx_free(void *)'),
    };
  } catch (error) {
    const hint = 'Install it: apt-get install nftables';
    throw unavailable('missing-nftables', 'Sandbox networks need nftables, which is not installed.', hint, error);
  }
}

function isFilterSocket(fd: number): boolean {
  const protocol = Int32Array.of(0);
  try {
    getSocketOption(fd, SOL_SOCKET, SO_PROTOCOL, protocol, Int32Array.of(protocol.byteLength));
  } catch {
    return false;
  }
  return protocol[0] === NETLINK_NETFILTER;
}

/** The library waits with select(), and does not tell its socket. So a context is used only if that has the number foreseen. */
function connect({ open, close }: Library): { context: unknown; fd: number } {
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    requireDescriptors(LIBRARY_DESCRIPTORS);
    const fd = freeLowDescriptor();
    if (fd === undefined) break;
    const context = open(0);
    if (isFilterSocket(fd)) return { context, fd };
    close(context);
  }
  const message = 'nftables needs a file descriptor below 1024, and all of those are in use.';
  throw unavailable('out-of-descriptors', message, 'Try again when fewer connections are open.');
}

/**
 * Applies all of a script or none of it, to the packet filter of this thread's namespace.
 * `staysConnected` is for a table with an owner, which the kernel removes when its connection ends.
 */
export function applyRules(script: string, { staysConnected = false } = {}): void {
  library ??= loadLibrary();
  const { context, fd } = connect(library);
  let copy: number | undefined;
  try {
    copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    library.bufferErrors(context);
    if (library.run(context, script) !== 0) {
      const reason = library.errors(context).split('\n')[0];
      const hint = 'The host’s kernel needs nf_tables with NAT and connection tracking.';
      throw unavailable('firewall-failed', `nftables refused the sandbox rules: ${reason}`, hint);
    }
    if (staysConnected) copy = undefined;
  } finally {
    library.close(context);
    keepLowDescriptors();
    // The last close waits until the kernel has freed the old rules, so another thread does it.
    if (copy !== undefined) closeInBackground(copy, () => {});
  }
}
