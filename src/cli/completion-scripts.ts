/** The words of the command table, in each shell's own language. The scripts never run muster. */
import { shellQuote } from "../util/wording.ts";

export interface FlagWords {
  name: string;
  letter: string | undefined;
  help: string;
  /** Undefined for a switch. An empty list stands for a value that cannot be guessed. */
  takes: "path" | readonly string[] | undefined;
}

export interface CommandWords {
  name: string;
  summary: string;
  takes: "program" | "path" | readonly string[];
  flags: FlagWords[];
}

function spellings({ name, letter }: FlagWords): string[] {
  return [`--${name}`, ...(letter ? [`-${letter}`] : [])];
}

function bashCase({ name, takes, flags }: CommandWords): string {
  const words = (each: CommandWords["takes"]): string => (typeof each === "string" ? `@${each}` : each.join(" "));
  const values = flags.flatMap((flag) =>
    flag.takes ? spellings(flag).map((each) => `|${each}=${words(flag.takes ?? [])}`) : [],
  );
  const names = flags.map((flag) => `--${flag.name}`).join(" ");
  return `    ${name}) flags=${shellQuote(names)} operands=${shellQuote(words(takes))} values=${shellQuote(values.join(""))} ;;`;
}

/** Bash splits `--op=sum` into three words. It needs neither bash-completion nor a recent bash. */
function bash(commands: CommandWords[]): string {
  const names = commands.map(({ name }) => name).join(" ");
  return `_muster_words() {
  case $1 in
${commands.map(bashCase).join("\n")}
    *) return 1 ;;
  esac
}

_muster() {
  local flags='--help --version' operands='${names}' values='' command='' flag='' ended='' word words index
  local current=\${COMP_WORDS[COMP_CWORD]}
  [[ $current == = ]] && current=
  for ((index = 1; index < COMP_CWORD; index++)); do
    word=\${COMP_WORDS[index]}
    if [[ $word == = ]]; then
      continue
    elif [[ -z $command ]]; then
      _muster_words "$word" && command=$word
    elif [[ -n $flag ]]; then
      flag=
    elif [[ -z $ended && $values == *"|\${word//_/-}="* ]]; then
      flag=\${word//_/-}
    elif [[ $word == -- ]]; then
      ended=yes
    elif [[ $word != -* && $operands == @program ]]; then
      operands=@path ended=yes
    fi
  done
  if [[ -n $flag ]]; then
    words=\${values#*"|$flag="}
    words=\${words%%|*}
  elif [[ $current == -* && -z $ended ]]; then
    words=$flags
  else
    words=$operands
  fi
  COMPREPLY=()
  if [[ $words == @path || ($words == @program && $current == */*) ]]; then
    compopt -o default 2>/dev/null
  else
    while IFS= read -r word; do COMPREPLY+=("$word"); done < <(
      if [[ $words == @program ]]; then compgen -c -- "$current"; else compgen -W "$words" -- "$current"; fi
    )
  fi
  return 0
}

complete -F _muster muster
`;
}

function zshAction(takes: CommandWords["takes"]): string {
  return takes === "path" ? "_files" : takes.length > 0 ? `(${[...takes].join(" ")})` : " ";
}

function zshCase({ name, takes, flags }: CommandWords): string {
  const specs = flags.flatMap((flag) =>
    spellings(flag).map((spelling) => {
      const help = `[${flag.help.replace(/[[\]:\\]/g, "\\$&")}]`;
      if (!flag.takes) return spelling + help;
      return `${spelling}${spelling.startsWith("--") ? "=" : "+"}${help}:${flag.name}:${zshAction(flag.takes)}`;
    }),
  );
  const values = takes.length > 0 ? [`*:value:${zshAction(takes)}`] : [];
  const operands = takes === "program" ? ["(-)1:program:_command_names -e", "*:argument:_files"] : values;
  return `    ${name}) _arguments -S ${[...specs, ...operands].map(shellQuote).join(" ")} ;;`;
}

/** It works both as a file in $fpath and through eval. */
function zsh(commands: CommandWords[]): string {
  return `#compdef muster

_muster() {
  local -a summaries=(
${commands.map(({ name, summary }) => `    ${shellQuote(`${name}:${summary}`)}`).join("\n")}
  )
  local -a names=(\${summaries%%:*})
  local at=\${words[(i)(\${(j:|:)names})]}
  if ((at >= CURRENT)); then
    _describe command summaries
    return
  fi
  shift $((at - 1)) words
  ((CURRENT -= at - 1))
  case $words[1] in
${commands.map(zshCase).join("\n")}
  esac
}

if [[ $funcstack[1] == _muster ]]; then _muster "$@"; else compdef _muster muster; fi
`;
}

function fishQuoted(text: string): string {
  return `'${text.replace(/['\\]/g, "\\$&")}'`;
}

function fishLines({ name, summary, takes, flags }: CommandWords): string[] {
  const within = `complete -c muster -n '__muster_in ${name}'`;
  const offer = (each: CommandWords["takes"]): string => {
    if (typeof each === "string") return each === "path" ? " -F" : " -F -a '(__fish_complete_command)'";
    return each.length > 0 ? ` -f -a ${fishQuoted(each.join(" "))}` : " -f";
  };
  return [
    `complete -c muster -n '__muster_in ""' -a ${name} -d ${fishQuoted(summary)}`,
    within + offer(takes),
    ...flags.map(
      (flag) =>
        `${within} -l ${flag.name}${flag.letter ? ` -s ${flag.letter}` : ""}${flag.takes ? ` -r${offer(flag.takes)}` : ""} -d ${fishQuoted(flag.help)}`,
    ),
  ];
}

function fish(commands: CommandWords[]): string {
  return `function __muster_in -a wanted
    for word in (commandline -opc)[2..]
        if contains -- $word ${commands.map(({ name }) => name).join(" ")}
            test $word = "$wanted"
            return
        end
    end
    test -z "$wanted"
end

complete -c muster -e
complete -c muster -f -n '__muster_in ""'
${commands.flatMap(fishLines).join("\n")}
`;
}

export const SCRIPTS = { bash, zsh, fish } as const;
