/** The flags that come from other launchers, which `muster help TOPIC` lists and the other help leaves out. */
import { PADDLE_ROLE_FLAGS } from "./command.ts";
import type { FlagSpec } from "./flags.ts";
import { IPU_FLAGS, PADDLE_FLAGS, RANKS_PER_NODE, TORCHRUN_FLAGS } from "./run-flags.ts";

export interface HelpTopic {
  title: string;
  sections: readonly { heading: string; flags: readonly FlagSpec[] }[];
}

export const HELP_TOPICS: Readonly<Record<string, HelpTopic>> = {
  torchrun: {
    title: "Flags of torchrun",
    sections: [{ heading: "muster run takes these besides its own", flags: [RANKS_PER_NODE, ...TORCHRUN_FLAGS] }],
  },
  paddle: {
    title: "Flags of PaddlePaddle",
    sections: [
      { heading: "muster run takes these besides its own", flags: [RANKS_PER_NODE, ...PADDLE_FLAGS] },
      {
        heading: "With the word ipu as its command, muster run starts poprun. These follow that word",
        flags: IPU_FLAGS,
      },
      { heading: "Other commands take these, to say which role the process has", flags: PADDLE_ROLE_FLAGS },
    ],
  },
};
