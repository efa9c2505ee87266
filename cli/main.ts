#!/usr/bin/env node
import { exitDespiteStuckCalls } from '../core/index.js';
import { runProgram } from './program.js';

// Calls to a repository's folder get only part of the pool, which is made at its first use.
process.env.UV_THREADPOOL_SIZE ??= '12';

// Node would end with 0 if the work were left waiting on nothing.
let exitStatus: number | undefined;
process.once('beforeExit', () => {
  process.exitCode = exitStatus ?? 1;
  if (exitStatus === undefined) process.stderr.write('error: The command stopped before its end.\nTry it again.\n');
});
void runProgram(process.argv.slice(2)).then((status) => {
  exitStatus = status;
  process.exitCode = status;
  exitDespiteStuckCalls();
});
