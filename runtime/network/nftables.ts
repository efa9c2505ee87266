import { koffi, unavailable } from '../../core/index.js';
import { requireDescriptors } from '../system/headroom.js';

/** The library ends the whole process when it cannot open a socket. Other threads may open some meanwhile. */
const LIBRARY_DESCRIPTORS = 8;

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

/** A connection to the packet filter of the namespace in which it was made. */
export class Nftables {
  readonly #library = library ?? loadLibrary();
  #context: unknown;

  constructor() {
    library = this.#library;
    requireDescriptors(LIBRARY_DESCRIPTORS);
    this.#context = this.#library.open(0);
    this.#library.bufferErrors(this.#context);
  }

  /** Applies all of a script or none of it. */
  apply(script: string): void {
    if (this.#context === undefined) throw new Error('The network is closed.');
    requireDescriptors(LIBRARY_DESCRIPTORS);
    if (this.#library.run(this.#context, script) === 0) return;
    const reason = this.#library.errors(this.#context).split('\n')[0];
    const hint = 'The host’s kernel needs nf_tables with NAT and connection tracking.';
    throw unavailable('firewall-failed', `nftables refused the sandbox rules: ${reason}`, hint);
  }

  close(): void {
    this.#library.close(this.#context);
    this.#context = undefined;
  }
}
