import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { rootCertificates } from 'node:tls';
import { badInput, errorMessage } from '../core/index.js';
import { dockerConfigDir } from './credentials.js';

export interface Certificates {
  ca?: string[];
  cert?: string;
  key?: string;
}

function readPem(path: string): string {
  const hint = 'Give a PEM file that this user can read.';
  let text: string;
  try {
    text = readFileSync(path, 'utf8');
  } catch (error) {
    throw badInput('bad-certificate', `${path} cannot be read (${errorMessage(error)}).`, hint);
  }
  if (!text.includes('-----BEGIN ')) throw badInput('bad-certificate', `${path} is not in PEM format.`, hint);
  return text;
}

/**
 * What to trust for one host, and what to show it. As in Docker, `certs.d/HOST/` holds authorities as
 * `*.crt`, and a client certificate as `NAME.cert` with `NAME.key`.
 */
export function certificatesFor(
  host: string,
  caFile: string | undefined,
  environment: NodeJS.ProcessEnv,
): Certificates {
  const files = [dockerConfigDir(environment), '/etc/docker']
    .map((base) => join(base, 'certs.d', host))
    .filter((directory) => existsSync(directory))
    .flatMap((directory) => readdirSync(directory).map((name) => join(directory, name)));
  const certificates: Certificates = {};
  const authorities = [...(caFile === undefined ? [] : [caFile]), ...files.filter((file) => file.endsWith('.crt'))];
  if (authorities.length > 0) {
    // Naming any authority turns off Node's own, so those are named again.
    const extra = environment.NODE_EXTRA_CA_CERTS;
    if (extra && existsSync(extra)) authorities.push(extra);
    certificates.ca = [...rootCertificates, ...authorities.map(readPem)];
  }
  const clientFile = files.find((file) => file.endsWith('.cert'));
  if (clientFile !== undefined) {
    certificates.cert = readPem(clientFile);
    certificates.key = readPem(clientFile.replace(/\.cert$/, '.key'));
  }
  return certificates;
}
