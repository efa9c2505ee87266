// npm run docs
import { writeFileSync } from 'node:fs';
import { referencePages } from './reference.js';

for (const { path, text } of await referencePages()) writeFileSync(path, text);
