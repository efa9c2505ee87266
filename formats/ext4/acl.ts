// An access control list is an extended attribute that ext4 stores more tightly than system calls and archives show it.

const ARCHIVE_VERSION = 2;
const DISK_VERSION = 1;
const TAGS_WITH_ID = [0x02, 0x08];
const TAGS_WITHOUT_ID = [0x01, 0x04, 0x10, 0x20];

export function aclFromDisk(acl: Buffer): Buffer {
  const pieces: Buffer[] = [Buffer.from([ARCHIVE_VERSION, 0, 0, 0])];
  for (let at = 4; at < acl.length; ) {
    const length = TAGS_WITH_ID.includes(acl.readUInt16LE(at)) ? 8 : 4;
    pieces.push(acl.subarray(at, at + length), Buffer.alloc(8 - length, 0xff));
    at += length;
  }
  return Buffer.concat(pieces);
}

/** Undefined when the list is malformed. */
export function aclToDisk(acl: Buffer): Buffer | undefined {
  if (acl.length % 8 !== 4 || acl.readUInt32LE(0) !== ARCHIVE_VERSION) return undefined;
  const pieces: Buffer[] = [Buffer.from([DISK_VERSION, 0, 0, 0])];
  for (let at = 4; at < acl.length; at += 8) {
    const tag = acl.readUInt16LE(at);
    if (!TAGS_WITH_ID.includes(tag) && !TAGS_WITHOUT_ID.includes(tag)) return undefined;
    pieces.push(acl.subarray(at, at + (TAGS_WITH_ID.includes(tag) ? 8 : 4)));
  }
  return Buffer.concat(pieces);
}
