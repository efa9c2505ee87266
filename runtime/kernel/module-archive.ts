// The modules that a guest loads on demand, as the agent reads them. docs/guest-agent.md has the format.
import { PAGE_BYTES } from '../../core/index.js';
import { fillWhole } from '../system/write-whole.js';
import { dependenciesOf, moduleInfo, readModule } from './modules.js';

const MAGIC = 'SYMD';
const VERSION = 1;

/** `files` are by the modules' names. The archive's bytes depend only on those, and it appears whole or not at all. */
export function writeModuleArchive(path: string, files: ReadonlyMap<string, string>): Promise<void> {
  return fillWhole(path, async (archive) => {
    let endBytes = PAGE_BYTES;
    // Whole pages, so that equal modules are stored once.
    const append = async (bytes: Buffer): Promise<number> => {
      const offset = endBytes;
      const padded = Buffer.concat([bytes], Math.ceil(bytes.length / PAGE_BYTES) * PAGE_BYTES);
      await archive.writeFile(padded);
      endBytes += padded.length;
      return offset;
    };
    const header = Buffer.alloc(PAGE_BYTES);
    await archive.writeFile(header);
    const [modules, aliases]: [string[][], string[][]] = [[], []];
    for (const [name, file] of [...files].sort(([a], [b]) => (a < b ? -1 : 1))) {
      const bytes = await readModule(file);
      modules.push([name, `${await append(bytes)} ${bytes.length}`, ...needsOf(bytes)]);
      // Those with a colon name hardware, which only udev asks for.
      for (const alias of moduleInfo(bytes, 'alias')) if (/^[^:]+$/.test(alias)) aliases.push([alias, '-', name]);
    }
    const index = Buffer.from(`${[...modules, ...aliases].map((texts) => `${texts.join('\0')}\0\0`).join('')}\0`);
    header.write(MAGIC);
    header.writeUInt32LE(VERSION, 4);
    header.writeBigUInt64LE(BigInt(await append(index)), 8);
    header.writeBigUInt64LE(BigInt(index.length), 16);
    await archive.write(header, 0, header.length, 0);
  });
}

function needsOf(module: Buffer): string[] {
  const before = moduleInfo(module, 'softdep').flatMap(
    (text) => /pre:(.*?)(post:|$)/.exec(text)?.[1]?.split(' ') ?? [],
  );
  return [...dependenciesOf(module), ...before].filter(Boolean);
}
