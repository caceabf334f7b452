import { describe } from "bun:test";
import { freePorts } from "../support/ports.ts";
import { paddleStandIn } from "./paddle-stand-in.ts";
import { testStore } from "./store-suite.ts";
import { cleanUpAfterEach, fileLocation, hdfsLocation, httpLocation, startStore, stopLater } from "./support.ts";

cleanUpAfterEach();

const token = "a secret";
const KINDS = {
  file: () => [fileLocation()],
  "local file": () => [fileLocation({ local: true })],
  "HTTP at a configured port": () => [httpLocation()],
  "HTTP at derived ports": () => [httpLocation({ ports: freePorts(3) })],
  "HTTP with a token": () => [httpLocation(), token],
  "muster store": async () => [httpLocation({ ports: [(await startStore()).port] })],
  "Paddle's store (a stand-in)": () => [httpLocation({ ports: [stopLater(paddleStandIn()).port] })],
  "HDFS (a stand-in)": () => [hdfsLocation()],
};

describe.each(Object.keys(KINDS))("%s", (kind) => testStore(KINDS[kind]));
