import { createCipheriv, createDecipheriv, createHmac, randomBytes } from 'node:crypto';
import { badInput, type Settings } from '../core/index.js';

/** One recorded message lets a guess be checked, as fast as it can be hashed. */
const MIN_SECRET_LENGTH = 16;
const SALT_BYTES = 16;
const TAG_BYTES = 16;
/** Each message has a key of its own, so the nonce can be fixed. */
const NONCE = Buffer.alloc(12);
export const ENCRYPTION_BYTES = SALT_BYTES + TAG_BYTES;

/** What the cluster secret lets a node do. The secret itself is never sent or stored. */
export class ClusterKey {
  readonly #key: Buffer;

  constructor({ p2pSecret }: Pick<Settings, 'p2pSecret'>) {
    if (p2pSecret === undefined || p2pSecret.length < MIN_SECRET_LENGTH) {
      const hint = 'Set SNAPYARD_P2P_SECRET to the same long random text on every node, or turn P2P off.';
      throw badInput('no-p2p-secret', `P2P needs a secret of at least ${MIN_SECRET_LENGTH} characters.`, hint);
    }
    this.#key = createHmac('sha256', 'snapyard p2p 1').update(p2pSecret).digest();
  }

  /** 32 bytes that only holders of the secret can work out. */
  derive(purpose: string, subject: string | Buffer): Buffer {
    return createHmac('sha256', this.#key).update(`${purpose}\0`).update(subject).digest();
  }

  /** It authenticates too. Pages hold guests' memory, so they do not cross the network in the clear. */
  encrypt(purpose: string, bytes: Buffer): Buffer {
    const salt = randomBytes(SALT_BYTES);
    const cipher = createCipheriv('aes-256-gcm', this.derive(purpose, salt), NONCE);
    return Buffer.concat([salt, cipher.update(bytes), cipher.final(), cipher.getAuthTag()]);
  }

  /** Undefined unless it was encrypted with this secret and for this purpose. */
  decrypt(purpose: string, encrypted: Buffer): Buffer | undefined {
    if (encrypted.length < ENCRYPTION_BYTES) return undefined;
    const decipher = createDecipheriv('aes-256-gcm', this.derive(purpose, encrypted.subarray(0, SALT_BYTES)), NONCE);
    const bytes = decipher
      .setAuthTag(encrypted.subarray(-TAG_BYTES))
      .update(encrypted.subarray(SALT_BYTES, -TAG_BYTES));
    try {
      decipher.final();
      return bytes;
    } catch {
      return undefined;
    }
  }
}
