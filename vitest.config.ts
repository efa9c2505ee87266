import { defineConfig } from 'vitest/config';

export default defineConfig({
  // Node 20 has no `await using`, so it is compiled away.
  oxc: { target: 'es2022' },
  test: {
    include: [process.env.BY_HAND ? 'test/**/*.by-hand.ts' : 'test/**/*.test.ts'],
    globalSetup: ['test/support/global-setup.ts'],
    pool: 'forks',
    maxWorkers: 2,
    testTimeout: 120_000,
    hookTimeout: 300_000,
    env: { SNAPYARD_REGISTRY_MIRRORS_ONLY: 'on', AWS_EC2_METADATA_DISABLED: 'true' },
  },
});
