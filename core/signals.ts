/** Aborts with `own`, and with the caller's signal if there is one. */
export function eitherSignal(own: AbortSignal, callers: AbortSignal | undefined): AbortSignal {
  return callers ? AbortSignal.any([callers, own]) : own;
}
