import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const SHORT_FILES_THAT_RUN_LONG = /simulation\.test|round-trips|e2b-sdks|busy-prune/;

/** The largest files go first by default, and one of these would then run alone at the end. */
class LongTestsFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => (SHORT_FILES_THAT_RUN_LONG.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  // Node 20 has no `await using`, so it is compiled away.
  oxc: { target: 'es2022' },
  test: {
    include: [process.env.BY_HAND ? 'test/**/*.by-hand.ts' : 'test/**/*.test.ts'],
    globalSetup: ['test/support/global-setup.ts'],
    sequence: { sequencer: LongTestsFirst },
    pool: 'forks',
    maxWorkers: 2,
    testTimeout: 120_000,
    hookTimeout: 300_000,
    env: { SNAPYARD_REGISTRY_MIRRORS_ONLY: 'on', AWS_EC2_METADATA_DISABLED: 'true' },
  },
});
