// What to build, as plain data. A Dockerfile is turned into this, and so is a request to the HTTP API.
import type { Reference } from '../../core/index.js';
import type { ImageSettings, Platform } from '../../formats/index.js';
import type { RegistryCredentials } from '../../registry/index.js';
import type { ImageSource } from '../sources/image-source.js';
import type { LocalImage } from '../sources/local-source.js';

export type Base =
  /** A string always names an image in a registry, and never a path. */
  | { kind: 'image'; image: string | LocalImage; platform?: Platform | undefined; credentials?: RegistryCredentials }
  /** An image that the caller has opened, and will close. */
  | { kind: 'opened'; source: ImageSource }
  | { kind: 'template'; reference: Reference }
  | { kind: 'stage'; index: number }
  | { kind: 'scratch'; platform?: Platform | undefined };

/** Where COPY finds its paths. No path or link leads outside it. */
export type CopyOrigin =
  /** `ignore` holds the lines of a `.dockerignore`. */
  | { kind: 'folder'; path: string; ignore?: string[] }
  /** A tar, compressed or not, that stands for a folder. */
  | { kind: 'archive'; path: string }
  | { kind: 'stage'; index: number };

export type CopySource =
  /** It may hold `*`, `?` and `[]`. With `unpacks`, a tar archive is replaced by its content. */
  | { kind: 'path'; path: string; unpacks?: boolean }
  | { kind: 'text'; name: string; content: string }
  | { kind: 'url'; url: string; digest?: string | undefined };

export interface CopyAction {
  kind: 'copy';
  from: CopyOrigin;
  sources: CopySource[];
  /** A relative one starts at the working directory. A closing `/` makes it a directory. */
  destination: string;
  /** `user` or `user:group`. Without it files are root's, but those of a stage or an unpacked tar keep their owner. */
  owner?: string | undefined;
  /** Without `owner`, gives the files to the current user. */
  ownedByUser?: boolean;
  /** As chmod takes it. */
  mode?: string | undefined;
  /** Each source keeps its path, from its `/./` on if it has one. */
  keepsParents?: boolean;
  /** A directory's own mode and owner are copied too. */
  keepsTop?: boolean;
  /** Patterns, as in a `.dockerignore`, for paths under each source. */
  exclude?: string[] | undefined;
}

interface Ownership {
  mode: number;
  uid: number;
  gid: number;
}

/** What stands at `path` for one command, and stays out of the disk. A relative path starts at the working directory. */
export type RunMount = { path: string } & (
  | ({ kind: 'cache' } & Ownership)
  | { kind: 'tmpfs'; sizeBytes: number | undefined }
  /** An earlier step has copied it to `source`, which goes with the command. */
  | { kind: 'bind'; source: string; readOnly: boolean }
  | ({ kind: 'secret'; id: string } & Ownership)
);

export interface PortRange {
  first: number;
  last: number;
  protocol: string;
}

export interface RunAction {
  kind: 'run';
  /** A line for the image's shell, a program and its arguments, or a script that starts with `#!`. */
  command: string | string[] | { script: string };
  /** In place of the current user. */
  user?: string | undefined;
  /** Variables that the cached result does not depend on, such as proxies. */
  uncachedEnv?: Record<string, string>;
  /** False runs it with no way out of the VM. */
  internet?: boolean;
  mounts?: RunMount[];
  /** The id of the secret that each of these variables holds. */
  secretEnv?: Record<string, string>;
  /** By id. The cached result does not depend on them. */
  secrets?: ReadonlyMap<string, Buffer>;
}

export interface EnvAction {
  kind: 'env';
  variables: Array<[name: string, value: string]>;
  /** Replaces `$NAME` in the values with what it is before this step. */
  expands?: boolean;
  /** Later steps see them, but the template does not keep them. */
  buildOnly?: boolean;
  /** Those that it keeps all the same. */
  kept?: string[];
}

export type Action =
  | RunAction
  | CopyAction
  | EnvAction
  /** Makes the directory too. */
  | { kind: 'workdir'; path: string }
  /** With `creates`, an account that is missing is added, with a home. */
  | { kind: 'user'; user: string; creates?: boolean }
  | { kind: 'expose'; ports: PortRange[] }
  | { kind: 'settings'; image?: Pick<ImageSettings, 'cmd' | 'entrypoint' | 'shell'>; labels?: Record<string, string> };

export type Step = Action & {
  /** How logs and errors name it. */
  label: string;
  /** It is a part of the next step, and is not shown unless it fails. */
  isQuiet?: boolean;
  /** Skips the cache for this step and those after it. */
  force?: boolean;
};

export interface Stage {
  /** How logs and errors name the base. An empty one is not shown. */
  label?: string;
  base: Base;
  steps: Step[];
}

/** `step` counts from 1 within its stage. The base is 0. */
export type BuildLog = { kind: 'step' | 'cached' | 'output'; text: string; step?: number | undefined };
