#!/usr/bin/env node
import { runProgram } from './program.js';

// Node would end with 0 if the work were left waiting on nothing.
let exitStatus: number | undefined;
process.once('beforeExit', () => {
  process.exitCode = exitStatus ?? 1;
  if (exitStatus === undefined) process.stderr.write('error: The command stopped before its end.\nTry it again.\n');
});
void runProgram(process.argv.slice(2)).then((status) => {
  exitStatus = status;
  process.exitCode = status;
});
