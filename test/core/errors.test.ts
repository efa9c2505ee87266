import { expect, test } from 'vitest';
import { parseRefName, parseSize, unavailable } from '../../core/index.js';
import { failureOf } from '../../server/http/failures.js';

test.each(['An IO error has occurred', 'An IO error has occurred.'])('ends "%s" before the next step', (cause) => {
  const { message } = failureOf(unavailable('vmm-failed', cause, 'Run snapyard doctor.'));
  expect(message).toBe('An IO error has occurred. Run snapyard doctor.');
});

test('quotes only the start of a long name, tag or size', () => {
  const long = '!'.repeat(100_000);
  for (const parse of [() => parseRefName(long), () => parseRefName(`a:${long}`), () => parseSize(long)]) {
    expect(parse).toThrow(/^.{1,300}$/);
  }
});
