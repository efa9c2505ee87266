import { createHash, type Hash } from 'node:crypto';
import { badInput } from '../../core/index.js';

/** Digests become paths and URLs, so nothing looser is accepted. */
export const OCI_DIGEST_SHAPE = /^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$/;

/** Any algorithm. An index may list such an entry beside those that we can verify. */
export const ANY_DIGEST_SHAPE = /^[a-z0-9]+([+._-][a-z0-9]+)*:[\w=-]+$/;

export function ociDigest(bytes: Uint8Array | string): string {
  return `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
}

/** Checks bytes against an OCI digest as they pass. */
export class DigestCheck {
  readonly #algorithm: string;
  readonly #hash: Hash;

  constructor(
    private readonly expected: string,
    private readonly what: string,
  ) {
    this.#algorithm = expected.slice(0, expected.indexOf(':'));
    this.#hash = createHash(this.#algorithm);
  }

  update(bytes: Uint8Array): this {
    this.#hash.update(bytes);
    return this;
  }

  finish(): void {
    const actual = `${this.#algorithm}:${this.#hash.digest('hex')}`;
    if (actual === this.expected) return;
    throw badInput(
      'digest-mismatch',
      `${this.what} has the digest ${actual}, but the image says ${this.expected}.`,
      'The image is damaged. Fetch or export it again.',
    );
  }
}
