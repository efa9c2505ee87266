// The images of --tasks: families that share all but their last layer.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { present } from '../core/index.js';
import { skopeo } from '../test/support/docker-registry.js';
import type { BenchContext } from './measure.js';

export interface Task {
  tag: string;
  /** Its tag up to the first hyphen, which is also the Python module that it holds. */
  family: string;
  /** `oci:LAYOUT:TAG`. */
  source: string;
  layers: Array<{ digest: string; size: number }>;
  /** Of its last layer, its manifest and its config. */
  ownBytes: number;
}

/** None without --tasks. */
export async function readTasks({ tasksDir }: BenchContext): Promise<Task[]> {
  const tasks: Task[] = [];
  if (tasksDir === undefined) {
    console.error('This suite is left out, because --tasks was not given.');
    return tasks;
  }
  for (const tag of readFileSync(join(tasksDir, 'tasks.txt'), 'utf8').match(/\S+/g) ?? []) {
    const source = `oci:${join(tasksDir, 'tasks.oci')}:${tag}`;
    const manifest = await skopeo('inspect', '--raw', source);
    const { layers, config } = JSON.parse(manifest);
    const ownBytes = layers.at(-1).size + Buffer.byteLength(manifest) + config.size;
    tasks.push({ tag, family: present(tag.split('-')[0]), source, layers, ownBytes });
  }
  return tasks;
}

export function familiesOf(tasks: readonly Task[]): Task[][] {
  return [...new Set(tasks.map(({ family }) => family))].map((name) => tasks.filter(({ family }) => family === name));
}

/** These load their command line, which imports much more than the package does. */
const HAVE_MAIN = ['django', 'sphinx'];

export function commandOf({ family }: Task): string[] {
  return HAVE_MAIN.includes(family)
    ? ['python3', '-m', family, '--version']
    : ['python3', '-c', `import ${family}; print(${family}.__version__)`];
}

export const runOf = (task: Task): string[] => ['run', task.tag, '--', ...commandOf(task)];
