import type { Socket } from 'node:net';
import type { Agent, Command } from '../../runtime/index.js';

/** What can be known of a sandbox without waking it. */
export interface SandboxAccess {
  isRunning: boolean;
  /** Guards envd. Without one, knowing the sandbox's id is enough. */
  accessToken?: string;
  /** Guards every other port. Without one, they are public. */
  trafficToken?: string;
  /** Replaces the Host header of proxied requests. `${PORT}` in it stands for the port. */
  maskRequestHost?: string;
}

/** A sandbox until its next pause, which closes `agent`. */
export interface RunningSandbox {
  agent: Agent;
  /**
   * Connects straight to a port on the guest's address, and rejects when nothing listens there. Leave it out
   * where that cannot be told, and every connection goes through the agent.
   */
  connect?(port: number, signal: AbortSignal): Promise<Socket>;
  /** For requests that name none of their own. `env` is the image's, then the sandbox's. */
  defaults: Pick<Command, 'user' | 'cwd' | 'env'>;
}

/** All that envd and the proxy need from the node. */
export interface SandboxSource {
  /** Undefined when there is no such sandbox. */
  find(id: string): Promise<SandboxAccess | undefined>;
  /** Called once a request has shown its token. Wakes a sandbox that asked for it; undefined if it stays paused. */
  reach(id: string, signal: AbortSignal): Promise<RunningSandbox | undefined>;
  /** Every sandbox's access token, to find the one that a signed URL is for. */
  accessTokens(): Iterable<{ id: string; token: string }>;
}
