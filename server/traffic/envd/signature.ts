// Signed URLs, which let someone without the access token read or write one file.
import { createHash } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { isSameSecret, Refusal, splitTarget } from '../../http/plain-http.js';

/** With its expiry. */
const MAX_SIGNATURE_CHARACTERS = 128;

export function isSignedFileRequest(request: IncomingMessage): boolean {
  const { path, query } = splitTarget(request);
  return path === '/files' && query.has('signature');
}

/** Tells whether a token signed the request. Anyone may have every token tried, so the URL is read only once. */
export function signatureTest(request: Pick<IncomingMessage, 'method' | 'url'>): (accessToken: string) => boolean {
  const { query } = splitTarget(request);
  const operation = request.method === 'POST' ? 'write' : 'read';
  const start = createHash('sha256').update(`${query.get('path') ?? ''}:${operation}:${query.get('username') ?? ''}:`);
  const expiry = query.get('signature_expiration');
  const end = expiry === null ? '' : `:${expiry}`;
  // A "+" that was not escaped arrives as a space.
  const given = query.get('signature')?.replaceAll(' ', '+') ?? '';
  if (given.length + end.length > MAX_SIGNATURE_CHARACTERS) return () => false;
  return (token) =>
    isSameSecret(
      given,
      `v1_${start
        .copy()
        .update(token + end)
        .digest('base64')
        .replace(/=+$/, '')}`,
    );
}

export function invalidSignature(): Refusal {
  return new Refusal(401, 'invalid signature');
}

export function checkSignature(request: IncomingMessage, accessToken: string): void {
  if (!signatureTest(request)(accessToken)) throw invalidSignature();
  const expiry = splitTarget(request).query.get('signature_expiration');
  if (expiry !== null && !(Number(expiry) * 1000 >= Date.now())) throw new Refusal(401, 'signature is already expired');
}
