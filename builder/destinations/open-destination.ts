import { badInput, isRegistryAddress, type Settings } from '../../core/index.js';
import { formatImageName, parseImageName, type RegistryOptions, RegistryPusher } from '../../registry/index.js';
import { type ImageDestination, TAG_ANNOTATION } from './destination.js';
import { ImageArchive } from './image-archive.js';
import { LayoutFolder } from './layout-folder.js';

/** Docker's containerd store names what it loads by this. */
const NAME_ANNOTATION = 'io.containerd.image.name';
/** The OCI image specification's grammar for a tag in a layout, which skopeo and umoci enforce. */
const LAYOUT_TAG = /^[A-Za-z0-9]+(?:(?:[-._:@+/]|--)[A-Za-z0-9]+)*$/;

export interface DestinationOptions extends RegistryOptions {
  settings: Settings;
  /** Takes a bare folder and any tag, as an overlaybd export always has. */
  isLenient?: boolean;
  /** What Docker calls the image of a `docker-archive:` that has no name of its own. */
  name?: string | undefined;
}

/** `docker://IMAGE`, `oci:FOLDER[:TAG]`, `oci-archive:FILE[:TAG]` or `docker-archive:FILE[:NAME[:TAG]]`. */
export async function openDestination(text: string, options: DestinationOptions): Promise<ImageDestination> {
  if (isRegistryAddress(text)) return new RegistryPusher(parseImageName(text), options);
  const [, kind, path = text, label] = /^(oci|oci-archive|docker-archive):([^:]*)(?::(.+))?$/.exec(text) ?? [];
  const mayBeFolder = options.isLenient && !/^(oci|oci-archive|docker-archive):/.test(text);
  if (path === '' || text.includes('://') || (!kind && !mayBeFolder)) {
    const hint = 'Give oci:FOLDER:TAG, oci-archive:FILE, docker-archive:FILE or docker://IMAGE.';
    throw badInput('bad-output', `${JSON.stringify(text)} is not a destination.`, hint);
  }
  if (kind === 'docker-archive') return openDockerArchive(path, label ?? options.name);
  const tag = label ?? 'latest';
  if (!options.isLenient && !LAYOUT_TAG.test(tag)) {
    const hint = 'Use letters and digits, with single dots, dashes or underscores between them.';
    throw badInput('bad-output', `${JSON.stringify(tag)} is not a tag that an OCI layout can have.`, hint);
  }
  if (kind === 'oci-archive') return ImageArchive.open(path, { [TAG_ANNOTATION]: tag });
  return LayoutFolder.open(path, tag, options.settings, options.signal);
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
