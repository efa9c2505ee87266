import type { Command } from 'commander';

export interface CommandModule {
  define(command: Command): void;
}

/** Only the command that was asked for is loaded, which keeps start-up short. */
export const COMMANDS: Record<string, () => Promise<CommandModule>> = {};
