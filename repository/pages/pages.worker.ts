import { getPriority, setPriority } from 'node:os';
import { parentPort } from 'node:worker_threads';
import { errorToData } from '../../core/index.js';
import { type JobInput, type JobName, loadNativeLibraries, runJobHere } from './jobs.js';

// On Linux this lowers only this thread, so that guests and API calls go before bulk work.
if (process.platform === 'linux') setPriority(Math.min(19, getPriority() + 3));

// While the first job's bytes are still being read.
loadNativeLibraries();

parentPort?.on('message', ({ name, input }: { name: JobName; input: JobInput<JobName> }) => {
  try {
    const output = runJobHere(name, input);
    const handedBack = 'pages' in output && output.pages instanceof Uint8Array ? output.pages.buffer : undefined;
    parentPort?.postMessage({ output }, handedBack instanceof ArrayBuffer ? [handedBack] : []);
  } catch (error) {
    parentPort?.postMessage({ error: errorToData(error) });
  }
});
