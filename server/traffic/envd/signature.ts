// Signed URLs, which let someone without the access token read or write one file.
import { createHash } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { isSameSecret, Refusal, splitTarget } from '../../http/plain-http.js';

export function isSignedFileRequest(request: IncomingMessage): boolean {
  const { path, query } = splitTarget(request);
  return path === '/files' && query.has('signature');
}

export function isSignedWith(request: Pick<IncomingMessage, 'method' | 'url'>, accessToken: string): boolean {
  const { query } = splitTarget(request);
  const operation = request.method === 'POST' ? 'write' : 'read';
  const signed = [query.get('path') ?? '', operation, query.get('username') ?? '', accessToken];
  const expiry = query.get('signature_expiration');
  const digest = createHash('sha256').update([...signed, ...(expiry === null ? [] : [expiry])].join(':'));
  // A "+" that was not escaped arrives as a space.
  const given = query.get('signature')?.replaceAll(' ', '+');
  return isSameSecret(given, `v1_${digest.digest('base64').replace(/=+$/, '')}`);
}

export function invalidSignature(): Refusal {
  return new Refusal(401, 'invalid signature');
}

export function checkSignature(request: IncomingMessage, accessToken: string): void {
  if (!isSignedWith(request, accessToken)) throw invalidSignature();
  const expiry = splitTarget(request).query.get('signature_expiration');
  if (expiry !== null && !(Number(expiry) * 1000 >= Date.now())) throw new Refusal(401, 'signature is already expired');
}
