export const STYLE = `
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --line: #e4e7ec; --branch: #b4bcc9; --text: #1b2230; --quiet: #626c7e;
  --tone-0: #2f6fde; --tone-1: #35b5a6; --tone-2: #e3a63b; --good: #17804d; --bad: #c23434;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0f1218; --card: #171b23; --line: #272d39; --branch: #4a5466; --text: #e4e8ef; --quiet: #939db0;
    --tone-0: #6199f7; --tone-1: #45c7b7; --tone-2: #e8b559; --good: #56cc8f; --bad: #f58585;
  }
}
* { box-sizing: border-box; margin: 0; }
body {
  max-width: 1160px; margin: auto; padding: 24px; background: var(--page); color: var(--text);
  font: 14px/1.45 Inter, system-ui, sans-serif;
}
header { display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 10px; }
body > header { margin: 0 2px 18px; }
h1 { font-size: 20px; letter-spacing: -0.02em; }
h1 span { font-weight: 400; }
h2 { font-size: 15px; font-weight: 600; }
b { font-weight: 500; color: var(--text); }
h1 span, header p, th, dt, em, .id, .empty, .headline, form p { color: var(--quiet); }
header p { font-size: 13px; }
#notice, .cards header p { margin-left: auto; }
#notice.failed, .problem { color: var(--bad); }

main, .cards { display: grid; gap: 14px; grid-template-columns: minmax(0, 1fr); }
.cards { grid-template-columns: repeat(auto-fit, minmax(280px, 1fr)); }
section, form, .problem {
  padding: 16px 20px; border: 1px solid var(--line); border-radius: 10px; background: var(--card); overflow-x: auto;
}
.empty { padding: 10px 0 2px; }
.headline { margin: 8px 0 10px; font-size: 13px; }
.headline strong { margin-right: 4px; font-size: 27px; font-weight: 600; letter-spacing: -0.02em; color: var(--text); }
.bar { display: block; width: 100%; height: 8px; border-radius: 4px; background: var(--line); }
.tone-0 { fill: var(--tone-0); background: var(--tone-0); }
.tone-1 { fill: var(--tone-1); background: var(--tone-1); }
.tone-2 { fill: var(--tone-2); background: var(--tone-2); }
dl { margin-top: 12px; font-size: 13px; }
dl div { display: flex; justify-content: space-between; padding: 2px 0; }
dt i, .state::before { content: ""; display: inline-block; width: 8px; height: 8px; margin-right: 8px; border-radius: 50%; }

table { width: 100%; margin: 8px 0 -8px; border-collapse: collapse; }
th, td { height: 34px; padding: 0 18px 0 0; text-align: left; white-space: nowrap; }
th:last-child, td:last-child { padding-right: 0; }
th { font-size: 12px; font-weight: 500; white-space: normal; }
td { border-top: 1px solid var(--line); }
dd, .number { text-align: right; font-variant-numeric: tabular-nums; }
.id { font: 12.5px ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace; }
.text, .tree b { max-width: 420px; overflow: hidden; text-overflow: ellipsis; }
.gauge .bar { display: inline-block; width: 90px; margin-right: 8px; }
.state::before { background: var(--branch); }
.ready::before, .running::before { background: var(--good); }
.draining::before { background: var(--tone-2); }
.lost::before, .disk-full::before, .memory-short::before { background: var(--bad); }

.tree div { display: flex; align-items: center; height: 33px; }
.tree i { position: relative; flex: none; width: 24px; height: 34px; }
.pass::before, .turn::after { content: ""; position: absolute; top: 0; left: 7px; border: 0 solid var(--branch); }
.pass::before { height: 100%; border-left-width: 1px; }
.turn::after { width: 11px; height: 17px; border-width: 0 0 1px 1px; border-bottom-left-radius: 6px; }

form { display: grid; gap: 10px; width: min(380px, 100%); margin: 14vh auto; padding: 24px; }
label { font-weight: 600; }
form p { font-size: 13px; }
input, button { padding: 9px 12px; border: 1px solid var(--branch); border-radius: 7px; font: inherit; }
input { background: var(--page); color: inherit; }
button { border: 0; background: var(--tone-0); color: var(--card); font-weight: 600; cursor: pointer; }

a { color: var(--tone-0); text-decoration: none; }
a:hover { text-decoration: underline; }
nav a, .number a { margin-left: 12px; }
form.place { display: flex; align-items: center; width: auto; margin: 10px 0; padding: 0; border: 0; }
.place label { font-weight: 400; white-space: nowrap; }
.place input { width: 340px; margin-left: 8px; }
.place input, .place button { padding: 5px 10px; }
.crumbs a { padding: 0 3px; }
.more, pre { margin-top: 16px; }
pre { padding: 12px; border-radius: 7px; background: var(--page); font-size: 12.5px; overflow-x: auto; }
.changes { margin-top: 8px; padding: 0; list-style: none; }
.changes li { padding: 6px 0; border-top: 1px solid var(--line); overflow-wrap: anywhere; }
.changes pre { margin-top: 4px; }
.change { display: inline-block; width: 70px; color: var(--quiet); }
summary { margin-left: 74px; color: var(--quiet); cursor: pointer; }
.added { color: var(--good); }
.removed { color: var(--bad); }
`;
