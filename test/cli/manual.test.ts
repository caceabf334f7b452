import { expect, test } from "bun:test";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { shellJob } from "../support/job.ts";
import { ROOT } from "../support/muster.ts";

/** What a row's last cell says that ranks 0, 1 and 2 print. */
function promisedOutputs(cell) {
  const lines = (part) => [...part.matchAll(/`([^`]+)`/g)].map(([, line]) => `${line}\n`).join("");
  if (cell.endsWith("on each")) return Array(3).fill(lines(cell));
  return cell.split(/; |, (?=`|nothing)/).map(lines);
}

test("the table in docs/commands.md says what each rank prints", async () => {
  const page = readFileSync(join(ROOT, "docs/commands.md"), "utf8");
  const rows = [...page.matchAll(/^\| `.*` \| `(muster .*)` \| (.*) \|$/gm)];
  expect(rows.length).toBeGreaterThan(10);
  const { outputs } = await shellJob(3, `rank=$MUSTER_RANK; ${rows.map(([, line]) => line).join("; echo ---; ")}`);
  const printed = rows.map((_, row) => outputs.map((output) => output.split("---\n")[row]));
  expect(printed).toEqual(rows.map(([, , cell]) => promisedOutputs(cell)));
});

const proseOf = (path) => readFileSync(path, "utf8").replace(/^```.*?^```$/gms, "");

/** The anchors that GitHub gives a page's headings. */
function anchorsOf(path) {
  const headings = proseOf(path).match(/(?<=^#+ ).*/gm);
  return headings.map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

test("every link in the manual leads to a file, and to a heading if it names one", () => {
  const pages = ["README.md", ...new Bun.Glob("docs/*.md").scanSync(ROOT)];
  const links = pages.flatMap((page) =>
    [...proseOf(join(ROOT, page)).matchAll(/\]\((?!https?:)([^)]+)\)/g)].map(([, link]) => ({ page, link })),
  );
  expect(links.length).toBeGreaterThan(100);
  const broken = links.filter(({ page, link }) => {
    const [file, anchor] = link.split("#");
    const target = file ? join(ROOT, dirname(page), file) : join(ROOT, page);
    return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
  });
  expect(broken).toEqual([]);
});
