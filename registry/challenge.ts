export interface Challenge {
  /** In lower case, as are the parameters' names. */
  scheme: string;
  parameters: Map<string, string>;
}

/** Reads a `WWW-Authenticate` header, which may hold several challenges. A word with no value starts one. */
export function parseChallenges(header: string): Challenge[] {
  const challenges: Challenge[] = [];
  for (const [, name = '', quoted, bare] of header.matchAll(/([\w-]+)(?: ?= ?(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g)) {
    const value = quoted?.replace(/\\(.)/g, '$1') ?? bare;
    if (value === undefined) challenges.push({ scheme: name.toLowerCase(), parameters: new Map() });
    else challenges.at(-1)?.parameters.set(name.toLowerCase(), value);
  }
  return challenges;
}
