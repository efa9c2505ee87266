import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { collect, SnapyardError } from '../../core/index.js';
import { commandFields, readCommand } from '../../runtime/agent/command.js';
import { PROTOCOL_MAGIC, REPLIES, REQUESTS } from '../../runtime/agent/protocol.js';
import { encodeFrame, FieldReader, FrameDecoder } from '../../runtime/agent/wire.js';
import { type Agent, connectAgent } from '../../runtime/index.js';

const SEEDED = { seed: 49982, numRuns: 300 };

/** Greets properly, and answers whatever comes next with `answer` and a hang-up. */
function fakeAgent(answer: Buffer | undefined, version = 1) {
  return async () => {
    let hasAnswered = false;
    const socket = new Duplex({
      read() {},
      write(frame: Buffer, _encoding, done) {
        if (frame[4] === REQUESTS.hello) this.push(encodeFrame(REPLIES.ok, [PROTOCOL_MAGIC, version]));
        else if (frame[4] === REQUESTS.become) this.push(encodeFrame(REPLIES.ok, [0, 0, '', '', '/']));
        else if (answer && !hasAnswered) {
          hasAnswered = true;
          this.push(answer);
          this.push(null);
        }
        done();
      },
    });
    return Object.assign(socket, { setNoDelay: () => socket }) as unknown as Socket;
  };
}

const CALLS: Array<(agent: Agent) => Promise<unknown>> = [
  (agent) => agent.run({ argv: ['x'] }),
  (agent) => agent.listProcesses(),
  (agent) => agent.lookUpUser('x'),
  (agent) => agent.metrics(),
  async (agent) => collect((await agent.watch('/')).changes()),
  async (agent) => collect((await agent.files()).list('/')),
  async (agent) => (await agent.files()).readFile('/x'),
  async (agent) => (await agent.files()).xattrs('/x'),
];

describe("the agent's client", () => {
  it('decodes the same frames however the stream is cut', () => {
    const payloads = fc.array(fc.uint8Array({ maxLength: 40 }).map((bytes) => Buffer.from(bytes)));
    const property = fc.property(payloads, fc.integer({ min: 1, max: 30 }), (sent, step) => {
      const stream = Buffer.concat(sent.map((bytes) => encodeFrame(7, [{ bytes }])));
      const decoder = new FrameDecoder();
      const received = [];
      for (let at = 0; at < stream.length; at += step) {
        decoder.push(stream.subarray(at, at + step));
        for (let frame = decoder.next(); frame; frame = decoder.next())
          received.push(new FieldReader(frame.payload).bytes());
      }
      expect(received).toEqual(sent);
    });
    fc.assert(property, SEEDED);
  });

  it('gives a result or a clear error for any answer', async () => {
    const bytes = fc
      .array(fc.oneof(fc.constant(0), fc.nat(255)), { maxLength: 120, size: 'max' })
      .map((all) => Buffer.from(all));
    const type = fc.oneof(fc.constant(REPLIES.ok), fc.integer({ min: 127, max: 135 }));
    const frame = fc.tuple(type, bytes).map(([code, payload]) => encodeFrame(code, [{ bytes: payload }]).fill(0, 5, 9));
    const answer = fc
      .array(fc.oneof({ arbitrary: frame, weight: 9 }, { arbitrary: bytes, weight: 1 }))
      .map((all) => Buffer.concat(all));
    const property = fc.asyncProperty(answer, fc.constantFrom(...CALLS), async (sent, call) => {
      await using agent = await connectAgent(fakeAgent(sent));
      await call(agent).catch((error) => expect(error).toBeInstanceOf(SnapyardError));
    });
    await fc.assert(property, SEEDED);
  });

  it.each(['..', '.', '', 'a/b'])('refuses a directory entry named %j', async (name) => {
    const entry = encodeFrame(REPLIES.ok, [0o100644, 0, 0, 1, 0n, 0n, 0, 0n, 0n, 0, 0, '', name]);
    await using agent = await connectAgent(fakeAgent(Buffer.concat([encodeFrame(REPLIES.ok, []), entry])));
    await expect(collect((await agent.files()).list('/'))).rejects.toThrow('impossible name');
  });

  const manyArguments = Buffer.concat([
    encodeFrame(0, [0, 0, 0, 0n, '', '', '', 1e6]).subarray(5),
    Buffer.alloc(1e6 + 4),
  ]);
  it.each([
    ['a name of a megabyte', [0, 0, 'x'.repeat(1e6), '', ''], (agent) => agent.lookUpUser('x')],
    ['300,000 attributes', Array(300_000).fill(['', 0]).flat(), async (agent) => (await agent.files()).xattrs('/x')],
    ['a process with a million arguments', [1, { bytes: manyArguments }], (agent) => agent.listProcesses()],
  ])('refuses %s, in a few words', async (_, fields, call) => {
    await using agent = await connectAgent(fakeAgent(encodeFrame(REPLIES.ok, fields)));
    await expect(call(agent)).rejects.toMatchObject({
      code: 'agent-protocol',
      message: expect.stringMatching(/^.{0,70}(over \d+ \w+|out of range)\.$/),
    });
  });

  it('lets other work run during a flood of output', async () => {
    const output = Array(2000).fill(encodeFrame(REPLIES.stdout, ['']));
    const frames = [encodeFrame(REPLIES.ok, [2, 0]), ...output, encodeFrame(REPLIES.exit, [0, 0, 0])];
    await using agent = await connectAgent(fakeAgent(Buffer.concat(frames)));
    let hasTurned = false;
    const flooding = await agent.spawn({ argv: ['x'] });
    setImmediate(() => {
      hasTurned = true;
    });
    expect([(await flooding.wait()).status, hasTurned]).toEqual([0, true]);
  });

  it('refuses an oversized frame before it arrives', async () => {
    await using agent = await connectAgent(fakeAgent(Buffer.from([255, 255, 255, 127])));
    await expect(agent.sync()).rejects.toMatchObject({ code: 'agent-protocol' });
  });

  it('names a newer protocol, and gives up on a silent agent', async () => {
    await expect(connectAgent(fakeAgent(undefined, 99))).rejects.toThrow('speaks protocol 99');
    const silent = connectAgent(fakeAgent(undefined), { after: 'restore', timeoutMs: 50 });
    await expect(silent).rejects.toMatchObject({ code: 'agent-timeout' });
  });

  // Snapshots hold agents that read exactly these bytes.
  it('encodes a command as version 1 does', () => {
    const command = { argv: ['a', 'b'], env: { C: 'd' }, cwd: '/', user: 'u', tag: 't', stdin: true, timeoutMs: 5 };
    const frame = encodeFrame(REQUESTS.spawn, commandFields(command));
    const fields = '01000000 00000000 00000000 0500000000000000 7400 7500 2f00 02000000 6100 6200 01000000 433d6400';
    expect(frame.toString('hex')).toBe(`2b00000020${fields.replaceAll(' ', '')}`);
    expect(readCommand(new FieldReader(frame.subarray(5)))).toMatchObject(command);
  });
});
