import { badInput, isRegistryAddress } from '../../core/index.js';
import { formatImageName, parseImageName, type RegistryOptions, RegistryPusher } from '../../registry/index.js';
import { type ImageDestination, TAG_ANNOTATION } from './destination.js';
import { ImageArchive } from './image-archive.js';
import { LayoutFolder } from './layout-folder.js';

/** Docker's containerd store names what it loads by this. */
const NAME_ANNOTATION = 'io.containerd.image.name';

export interface DestinationOptions extends RegistryOptions {
  /** What Docker calls the image of a `docker-archive:` that has no name of its own. */
  name?: string | undefined;
}

/** `docker://IMAGE`, `oci:FOLDER[:TAG]`, `oci-archive:FILE[:TAG]`, `docker-archive:FILE[:NAME[:TAG]]`, or a folder. */
export async function openDestination(text: string, options: DestinationOptions): Promise<ImageDestination> {
  if (isRegistryAddress(text)) return new RegistryPusher(parseImageName(text), options);
  const [, kind, path = text, label] = /^(oci|oci-archive|docker-archive):([^:]*)(?::(.+))?$/.exec(text) ?? [];
  if (path === '' || text.includes('://') || (!kind && /^(oci|oci-archive|docker-archive):/.test(text))) {
    const hint = 'Give oci:FOLDER:TAG, oci-archive:FILE, docker-archive:FILE or docker://IMAGE.';
    throw badInput('bad-output', `${JSON.stringify(text)} is not a destination.`, hint);
  }
  if (kind === 'docker-archive') return openDockerArchive(path, label ?? options.name);
  const tag = label ?? 'latest';
  return kind === 'oci-archive' ? ImageArchive.open(path, { [TAG_ANNOTATION]: tag }) : LayoutFolder.open(path, tag);
}

function openDockerArchive(path: string, nameText: string | undefined): Promise<ImageArchive> {
  if (nameText === undefined) return ImageArchive.open(path, {}, []);
  const name = parseImageName(nameText);
  if (name.tag === undefined || name.digest !== undefined) {
    throw badInput('bad-output', 'An image in an archive cannot be named by a digest.', 'Give a tag instead.');
  }
  const fullName = formatImageName(name);
  return ImageArchive.open(path, { [NAME_ANNOTATION]: fullName, [TAG_ANNOTATION]: name.tag }, [fullName]);
}
