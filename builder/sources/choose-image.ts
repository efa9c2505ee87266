import { badInput, notFound, shortened } from '../../core/index.js';

const MAX_TAGS_SHOWN = 20;

/** A tag as Docker would print it: `docker.io/library/debian:latest` is `debian`. */
function shortForm(tag: string): string {
  return tag.replace(/^(docker\.io\/)?(library\/)?/, '').replace(/:latest$/, '');
}

/** From the strictest reading of a tag to the loosest. */
const READINGS: Array<(offered: string, wanted: string) => boolean> = [
  (offered, wanted) => offered === wanted,
  (offered, wanted) => shortForm(offered) === shortForm(wanted),
  (offered, wanted) => offered.endsWith(`:${wanted}`),
];

/** The entries of an archive that `tag` means. There are several when they share the tag, as platforms may. */
export function chooseByTag<Entry>(
  entries: readonly Entry[],
  tagsOf: (entry: Entry) => string[],
  tag: string | undefined,
  archiveName: string,
): Entry[] {
  if (entries.length === 0) throw badInput('not-an-image', `${archiveName} holds no image.`, 'Export it again.');
  const namesIn = (group: readonly Entry[]): Set<string> => new Set(group.map((entry) => tagsOf(entry).join()));
  const tags = [...new Set(entries.flatMap(tagsOf))];
  const shown =
    tags
      .slice(0, MAX_TAGS_SHOWN)
      .map((each) => shortened(each))
      .join(', ') + (tags.length > MAX_TAGS_SHOWN ? ', ...' : '');
  const hint = tags.length > 0 ? `Write ${archiveName}:TAG with one of: ${shown}.` : 'Its images have no tags.';

  const matches =
    tag === undefined
      ? entries
      : READINGS.map((reads) => entries.filter((entry) => tagsOf(entry).some((offered) => reads(offered, tag)))).find(
          (found) => found.length > 0,
        );
  if (!matches) throw notFound('tag-not-found', `${archiveName} has no image tagged ${tag}.`, hint);
  if (namesIn(matches).size > 1) throw badInput('several-images', `${archiveName} holds several images.`, hint);
  return [...matches];
}
