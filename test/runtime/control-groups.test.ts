import { describeControlGroups } from './control-groups.js';

describeControlGroups();
