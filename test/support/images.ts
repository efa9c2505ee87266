import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { hostPlatform, OCI_MEDIA_TYPES, ociDigest } from '../../formats/index.js';

/** A tar member. Names are one character for each byte. */
export interface Member {
  path: string;
  type?: string;
  data?: string | Buffer;
  target?: string;
  mode?: number;
  uid?: number;
  gid?: number;
  mtime?: number;
  device?: [major: number, minor: number];
  pax?: Record<string, string>;
  /** What the header claims, when that is not the length of `data`. */
  size?: number;
}

export const file = (path: string, data: string | Buffer = '', more = {}): Member => ({ path, data, ...more });
export const dir = (path: string, more = {}): Member => ({ path, type: '5', mode: 0o755, ...more });
export const symlink = (path: string, target: string): Member => ({ path, type: '2', target });
export const hardLink = (path: string, target: string): Member => ({ path, type: '1', target });

function paxRecord([key, value]: [string, string]) {
  const rest = ` ${key}=${value}\n`;
  return `${rest.length + String(rest.length + String(rest.length).length).length}${rest}`;
}

export function paxData(records: Record<string, string>) {
  return Buffer.from(Object.entries(records).map(paxRecord).join(''), 'latin1');
}

function encodeMember(member: Member): Buffer[] {
  const { path, type = '0', target = '', mode = 0o644, uid = 0, gid = 0, mtime = 1e9, device = [0, 0] } = member;
  const data = Buffer.from(member.data ?? '');
  const pax = { ...(path.length > 100 && { path }), ...(target.length > 100 && { linkpath: target }), ...member.pax };
  const header = Buffer.alloc(512);
  const octal = (value: number, offset: number, length: number) =>
    header.write(value.toString(8).padStart(length - 1, '0'), offset);
  header.write(path, 0, 100, 'latin1');
  octal(mode, 100, 8);
  octal(uid, 108, 8);
  octal(gid, 116, 8);
  octal(member.size ?? data.length, 124, 12);
  octal(mtime, 136, 12);
  header.write(`        ${type}`, 148);
  header.write(target, 157, 100, 'latin1');
  header.write('ustar\u000000', 257);
  octal(device[0], 329, 8);
  octal(device[1], 337, 8);
  const checksum = header.reduce((sum, byte) => sum + byte, 0);
  octal(checksum, 148, 8);
  const extended = Object.keys(pax).length > 0 ? encodeMember({ path: 'pax', type: 'x', data: paxData(pax) }) : [];
  return [...extended, header, data, Buffer.alloc(-data.length & 511)];
}

export function tar(members: Member[]) {
  return Buffer.concat([...members.flatMap(encodeMember), Buffer.alloc(1024)]);
}

/** Members are stored as a gzip layer. `stored` is written as it is, and `plain` gives the diff id. */
export type Layer = Member[] | { stored: Buffer; plain: Buffer };

export function addBlob(folder: string, mediaType: string, content: Buffer | object) {
  const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
  const digest = ociDigest(bytes);
  mkdirSync(join(folder, 'blobs/sha256'), { recursive: true });
  writeFileSync(blobPath(folder, digest), bytes);
  return { mediaType, digest, size: bytes.length };
}

export function blobPath(folder: string, digest: string) {
  return join(folder, 'blobs', digest.replace(':', '/'));
}

/** Adds an image's blobs to a layout, and gives its manifest's descriptor. */
export function addImage(folder: string, layers: Layer[], config: object = {}, platform = hostPlatform()) {
  const forms = layers.map((layer) =>
    Array.isArray(layer) ? { stored: gzipSync(tar(layer)), plain: tar(layer) } : layer,
  );
  const rootfs = { type: 'layers', diff_ids: forms.map(({ plain }) => ociDigest(plain)) };
  return addBlob(folder, OCI_MEDIA_TYPES.manifest, {
    schemaVersion: 2,
    config: addBlob(folder, OCI_MEDIA_TYPES.config, { ...platform, config, rootfs }),
    layers: forms.map(({ stored }) => addBlob(folder, 'application/vnd.oci.image.layer.v1.tar+gzip', stored)),
  });
}

export function writeIndex(folder: string, byTag: Record<string, object>) {
  const manifests = Object.entries(byTag).map(([tag, descriptor]) => ({
    ...descriptor,
    annotations: { 'org.opencontainers.image.ref.name': tag },
  }));
  writeFileSync(join(folder, 'oci-layout'), '{"imageLayoutVersion":"1.0.0"}');
  writeFileSync(join(folder, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests }));
  return folder;
}

/** Writes an OCI layout that holds one image, tagged `latest`. */
export function writeLayout(folder: string, layers: Layer[], config: object = {}) {
  return writeIndex(folder, { latest: addImage(folder, layers, config) });
}
