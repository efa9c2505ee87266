import { badDockerfile, expandText, OCI_DIGEST_SHAPE, parsePathList, type Variables } from '../../formats/index.js';
import type { CopyAction, CopyOrigin, CopySource } from '../recipe/recipe.js';
import { cannotHonour, type Line, reachesOutside, readFlags } from './flags.js';
import { chosenByImage, maskedLine } from './image-variables.js';

const URL_SHAPE = /^https?:\/\//i;
const GIT_SHAPE = /^(git@|git:\/\/|ssh:\/\/)|^https?:\/\/.*\.git(#.*)?$/;

/** COPY and ADD. `--link` changes only how Docker caches, so it needs nothing here. */
export async function copyAction(
  line: Line,
  { variables, masked }: { variables: Variables; masked: Variables },
  findOrigin: (from: string | undefined, isChosenByImage: boolean) => Promise<CopyOrigin>,
): Promise<CopyAction> {
  const isAdd = line.keyword === 'ADD';
  const knownFlags = ['chown', 'chmod', 'link', 'exclude', ...(isAdd ? ['checksum'] : ['from', 'parents'])];
  const flags = readFlags(line, knownFlags);
  const ownLine = maskedLine(line, masked);
  const flag = (name: string): string | undefined => flags.get(name)?.at(-1);
  const words = parsePathList(line.hereDocuments.length > 0 ? line.text.replace(/(<<-?) +/g, '$1') : line.text);
  const destination = line.expand(words.pop() ?? '');
  if (words.length === 0 || destination === '')
    throw badDockerfile(`${line.keyword} needs a source and a destination.`);

  const digest = flag('checksum');
  const hereDocuments = [...line.hereDocuments];
  const sources = words.map((word): CopySource => {
    const document = word.startsWith('<<') ? hereDocuments.shift() : undefined;
    if (document) {
      const { name, content, expands } = document;
      return { kind: 'text', name, content: expands ? expandText(content, variables) : content };
    }
    const path = line.expand(word);
    if (isAdd && GIT_SHAPE.test(path)) throw cannotHonour('ADD of a Git repository', 'Use RUN git clone.');
    if (!URL_SHAPE.test(path)) return { kind: 'path', path, unpacks: isAdd };
    if (!isAdd) throw badDockerfile('COPY cannot take a URL.', 'Use ADD.');
    if (line.isFromImage) throw reachesOutside('a URL');
    if (!URL.canParse(path)) throw badDockerfile(`${path} is not a valid URL.`);
    if (URL.parse(ownLine.expand(word))?.origin !== new URL(path).origin) throw chosenByImage('which host ADD calls');
    return { kind: 'url', url: path, digest };
  });
  if (digest !== undefined && !(OCI_DIGEST_SHAPE.test(digest) && sources.length === 1 && sources[0]?.kind === 'url')) {
    throw badDockerfile('--checksum takes a digest like sha256:HEX, and one URL.');
  }
  return {
    kind: 'copy',
    from: await findOrigin(flag('from'), flag('from') !== readFlags(ownLine, knownFlags).get('from')?.at(-1)),
    sources,
    destination,
    owner: flag('chown'),
    mode: flag('chmod'),
    keepsParents: flags.has('parents') && flag('parents') !== 'false',
    exclude: flags.get('exclude'),
  };
}
