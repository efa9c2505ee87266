import { constants } from 'node:os';
import { KiB, present } from '../../core/index.js';
import { type TerminalSize, terminalFields } from './command.js';
import type { Connection } from './connection.js';
import { brokenProtocol } from './errors.js';
import { wasKilledForMemory } from './out-of-memory.js';
import type { ConnectionPool } from './pool.js';
import { REPLIES, type RequestName } from './protocol.js';
import { type Field, FieldReader } from './wire.js';

const INPUT_CHUNK_BYTES = 256 * KiB;
const KILLED_STATUS = 137;
const OUTPUT_STREAMS = ['stdout', 'stderr', 'terminal'] as const;

export interface Output {
  stream: (typeof OUTPUT_STREAMS)[number];
  data: Buffer;
}

export interface Exit {
  /** As a shell reports it: the exit code, or 128 plus the signal. */
  status: number;
  /** The number of the signal that killed the process, if one did. */
  signal?: number;
  timedOut: boolean;
  /** Set when the guest's kernel killed the command, or a child whose status it passed on, for lack of memory. */
  outOfMemory?: true;
}

/** Acts on a running process. A call on one that has ended fails with `ESRCH`. */
export class ProcessControl {
  constructor(
    protected readonly pool: ConnectionPool,
    readonly pid: number,
  ) {}

  async #call(name: RequestName, fields: Field[], action: string): Promise<void> {
    await this.pool.call({ name, fields: [this.pid, ...fields], action: `${action} process ${this.pid}` });
  }

  /** Writes to the pipe or terminal, as fast as the process reads. Wait for one write before making the next. */
  async write(data: Buffer, signal?: AbortSignal): Promise<void> {
    let at = 0;
    do {
      const fields = [this.pid, { bytes: data.subarray(at, at + INPUT_CHUNK_BYTES) }];
      await this.pool.call(
        { name: 'input', fields, action: `write to process ${this.pid}`, timeoutMs: Infinity },
        signal,
      );
      at += INPUT_CHUNK_BYTES;
    } while (at < data.length);
  }

  /** Ends a piped input. A terminal has no end; write Ctrl-D to it. */
  closeStdin(): Promise<void> {
    return this.#call('closeInput', [], 'close the input of');
  }

  /** Signals the whole process group. */
  kill(signal: NodeJS.Signals = 'SIGKILL'): Promise<void> {
    return this.#call('signal', [constants.signals[signal]], 'signal');
  }

  async resize(size: TerminalSize): Promise<void> {
    await this.#call('resize', terminalFields(size), 'resize the terminal of');
  }
}

/** A process being watched. It waits while its output is not read, and runs on after `detach`. */
export class GuestProcess extends ProcessControl {
  readonly hasTerminal: boolean;
  #exit: Exit | undefined;

  constructor(
    pool: ConnectionPool,
    private readonly connection: Connection,
    reply: FieldReader,
  ) {
    super(pool, reply.u32());
    this.hasTerminal = reply.u32() !== 0;
  }

  /** The output up to the exit, which `wait` then gives at once. Leaving the loop early detaches. */
  async *output(): AsyncGenerator<Output, void> {
    try {
      while (!this.#exit) {
        const { type, payload } = await this.connection.nextEvent();
        const stream = OUTPUT_STREAMS[type - REPLIES.stdout];
        if (stream) yield { stream, data: payload };
        else if (type === REPLIES.exit) this.#exit = await this.#withCause(readExit(new FieldReader(payload)));
        else throw brokenProtocol(`a process sent a frame of type ${type}`);
      }
    } finally {
      this.detach();
    }
  }

  /** Reads the rest of the output, waiting for `onOutput` each time, and gives the exit. */
  async wait(onOutput?: (output: Output) => unknown): Promise<Exit> {
    for await (const output of this.output()) await onOutput?.(output);
    return present(this.#exit);
  }

  detach(): void {
    this.connection.close();
  }

  async #withCause(exit: Exit): Promise<Exit> {
    if (exit.status !== KILLED_STATUS || exit.timedOut) return exit;
    const isForMemory = await wasKilledForMemory(this.pool, this.pid, exit.signal === undefined);
    return isForMemory ? { ...exit, outOfMemory: true } : exit;
  }
}

function readExit(fields: FieldReader): Exit {
  const code = fields.u32(255);
  const signal = fields.u32(127);
  const timedOut = fields.u32() !== 0;
  return signal === 0 ? { status: code, timedOut } : { status: 128 + signal, signal, timedOut };
}
