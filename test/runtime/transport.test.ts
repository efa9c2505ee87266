import { describe } from 'vitest';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { describeTransport } from './transport-contract.js';

describe.runIf(hasRoot() && hasPrograms('mkfs.ext4'))('the contract', () => describeTransport('fuse'));
