import type { Command } from 'commander';

export interface CommandModule {
  define(command: Command): void;
}

/** Only the command that was asked for is loaded, which keeps start-up short. */
export const COMMANDS: Record<string, () => Promise<CommandModule>> = {
  build: () => import('./commands/build.js'),
  import: () => import('./commands/import.js'),
  export: () => import('./commands/export.js'),
  cat: () => import('./commands/cat.js'),
  files: () => import('./commands/files.js'),
  pull: () => import('./commands/pull.js'),
  cache: () => import('./commands/cache.js'),
  mount: () => import('./commands/mount.js'),
  run: () => import('./commands/run.js'),
  ls: () => import('./commands/ls.js'),
  inspect: () => import('./commands/inspect.js'),
  du: () => import('./commands/du.js'),
  diff: () => import('./commands/diff.js'),
  copy: () => import('./commands/copy.js'),
  tag: () => import('./commands/tag.js'),
  rm: () => import('./commands/rm.js'),
  pin: () => import('./commands/pin.js'),
  unpin: () => import('./commands/pin.js'),
  check: () => import('./commands/check.js'),
  prune: () => import('./commands/prune.js'),
  upgrade: () => import('./commands/upgrade.js'),
  serve: () => import('./commands/serve.js'),
  sandbox: () => import('./commands/sandbox.js'),
  key: () => import('./commands/key.js'),
  gateway: () => import('./commands/gateway.js'),
  scheduler: () => import('./commands/scheduler.js'),
  nodes: () => import('./commands/nodes.js'),
  doctor: () => import('./commands/doctor.js'),
  completion: () => import('./commands/completion.js'),
};
