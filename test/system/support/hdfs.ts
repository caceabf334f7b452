/** A real name node and data node on a test host, and a HADOOP_HOME whose bin/hadoop is Hadoop's FsShell. */
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "../../support/muster.ts";
import { installed, untilServing } from "./programs.ts";

function writeSite(directory, settings) {
  const properties = Object.entries(settings).map(
    ([name, value]) => `<property><name>${name}</name><value>${value}</value></property>`,
  );
  writeFileSync(join(directory, "core-site.xml"), `<configuration>${properties.join("")}</configuration>`);
}

/** Returns the file system's URL and the variables that make `hadoop` work. */
export async function startHdfs(host) {
  const url = `hdfs://${host.name}:8020`;
  const jars = installed("hadoop", "lib/*");
  const directory = scratch();
  const trash = { "fs.trash.interval": 60 };
  writeSite(directory, { "fs.defaultFS": url, "hadoop.tmp.dir": directory, "dfs.replication": 1, ...trash });
  // The Maven artifacts lack the daemons' web pages, without whose directories they do not start.
  for (const name of ["hdfs", "datanode", "static"]) mkdirSync(join(directory, "webapps", name), { recursive: true });

  const java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];
  const daemon = (name, ...args) =>
    host.start([...java, "-cp", `${directory}:${jars}`, `org.apache.hadoop.hdfs.server.${name}`, ...args]);
  const format = await daemon("namenode.NameNode", "-format").done;
  if (format.status !== 0) throw new Error(`cannot format HDFS:\n${format.stdout}${format.stderr}`);
  const servers = [daemon("namenode.NameNode"), daemon("datanode.DataNode")];

  // Clients are told nothing, so that they find the name node only by what muster passes.
  const client = scratch();
  writeSite(client, {});
  const env = { HADOOP_HOME: join(import.meta.dir, "../hadoop"), HADOOP_CLASSPATH: `${client}:${jars}` };
  const write = [join(env.HADOOP_HOME, "bin/hadoop"), "fs", "-put", "-f", "-", `${url}/ready`];
  await untilServing(servers, async () => (await host.start(write, { env, stdin: "ready" }).done).status === 0);
  return { url, env };
}
