import { badInput } from './errors.js';
import { shortened } from './schemas.js';

export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;
export const TiB = 1024 * GiB;

/** The unit of deduplication, and of everything that a guest maps. */
export const PAGE_BYTES = 4096;

const DURATION_UNITS_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** Reads `4096`, `512M`, `1.5 GiB` or `2gb`. Every unit is a power of 1024. */
export function parseSize(text: string): number {
  const [, amount, unit = ''] = /^(\d+|\d+\.\d+(?=\s*[kmgt]))\s*(?:([kmgt])(?:i?b|i)?|b)?$/i.exec(text.trim()) ?? [];
  const bytes = Math.round(Number(amount) * KiB ** (unit === '' ? 0 : 'kmgt'.indexOf(unit.toLowerCase()) + 1));
  if (!Number.isSafeInteger(bytes)) {
    throw badInput(
      'bad-size',
      `${JSON.stringify(shortened(text))} is not a size.`,
      'Write bytes, or a size like 512M or 8G.',
    );
  }
  return bytes;
}

/** Reads `0s`, `90s`, `15m`, `12h`, `7d` or `1h30m`, as milliseconds. */
export function parseDuration(text: string): number {
  const trimmed = text.trim().toLowerCase();
  const terms = [...trimmed.matchAll(/(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*/gy)];
  const totalMs = terms.reduce(
    (sum, [, amount, unit = '']) => sum + Number(amount) * (DURATION_UNITS_MS[unit] ?? 0),
    0,
  );
  const isWhole = terms.length > 0 && terms.map(([term]) => term).join('') === trimmed;
  if (!(isWhole || trimmed === '0') || totalMs > Number.MAX_SAFE_INTEGER) {
    throw badInput(
      'bad-duration',
      `${JSON.stringify(shortened(text))} is not a duration.`,
      'Write one like 90s, 15m, 12h or 7d.',
    );
  }
  return Math.round(totalMs);
}

export function parseInteger(text: string, least = 0, most = Number.MAX_SAFE_INTEGER): number {
  const value = /^\d+$/.test(text.trim()) ? Number(text) : Number.NaN;
  if (value >= least && value <= most) return value;
  const range = most === Number.MAX_SAFE_INTEGER ? `of at least ${least}` : `from ${least} to ${most}`;
  throw badInput(
    'bad-number',
    `${JSON.stringify(shortened(text))} is not allowed here.`,
    `Write a whole number ${range}.`,
  );
}

export function formatSize(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power === 0 ? `${bytes} B` : `${(bytes / KiB ** power).toFixed(1)} ${'KMGT'[power - 1]}iB`;
}

/** A duration that a user gives can reach past this. */
const LAST_DATE_MS = 8.64e15;

export function isoTime(ms: number): string {
  return new Date(Math.min(ms, LAST_DATE_MS)).toISOString();
}
