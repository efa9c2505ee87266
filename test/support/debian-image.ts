import { execFile } from 'node:child_process';
import { existsSync, renameSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';

const PACKAGES = 'systemd-sysv,dbus,docker.io,docker-compose,busybox-static';

/** The path of a root file system with systemd, Docker and Python. It is kept, since making it takes minutes and the network. */
export async function debianImage() {
  const path = join(tmpdir(), 'snapyard-services.tar');
  if (existsSync(path)) return path;
  const args = ['--variant=minbase', `--include=${PACKAGES}`, '--format=tar', 'bookworm', `${path}.new`];
  await promisify(execFile)('mmdebstrap', args, { maxBuffer: Infinity });
  renameSync(`${path}.new`, path);
  return path;
}
