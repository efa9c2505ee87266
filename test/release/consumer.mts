// A user's program. It must compile and run against every later release, so only add to it.
import { type ErrorKind, openSnapyard, type RunResult, type Snapyard, SnapyardError } from 'snapyard';

const [ref = '', ...argv] = process.argv.slice(2);
await using snapyard: Snapyard = await openSnapyard();
const { status, stdout }: RunResult = await snapyard.run(ref, argv, { internet: false });
const kind: ErrorKind | undefined = await snapyard.inspect('absent').then(
  () => undefined,
  (error: unknown) => (error instanceof SnapyardError ? error.kind : undefined),
);
console.log(JSON.stringify({ status, stdout, kind }));

// @ts-expect-error The types are real ones, and not `any`.
void (() => snapyard.build('image', {}));
