# shellcheck shell=bash
# Sourced by the other scripts: enters the checkout and puts the pinned Bun and the packages in place, without root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1
checkout=$PWD

bun_version=$(sed -n 's/.*"packageManager": "bun@\(.*\)".*/\1/p' package.json)
case $(uname -m) in
  x86_64) bun_package=@oven/bun-linux-x64 ;;
  aarch64) bun_package=@oven/bun-linux-aarch64 ;;
  *) echo "muster builds on x86-64 and arm64 Linux, not on $(uname -m)" >&2 && exit 1 ;;
esac
PATH=$PWD/.tools/bun/node_modules/$bun_package/bin:$PATH

# install_package DIRECTORY PACKAGE installs one npm package with whichever client the machine has.
install_package() {
  local directory=$1 package=$2
  mkdir -p "$directory"
  echo '{"private":true}' >"$directory/package.json"
  if command -v npm >/dev/null; then
    env -u npm_config_global npm install --silent --force --ignore-scripts --prefix "$directory" "$package"
  elif command -v bun >/dev/null; then
    (cd "$directory" && bun add --silent --cpu='*' "$package")
  else
    echo "building muster needs npm or bun on the PATH" >&2
    return 1
  fi
}

# compile_library OUTPUT COMPILER...
compile_library() {
  "${@:2}" @ffi/compile_flags.txt -Iffi -O3 -shared -s -o "$1" ffi/*/*.c
}

# compile_loader OUTPUT COMPILER... makes what `muster client library` writes.
compile_loader() {
  "${@:2}" -std=c99 -DMUSTER_LIBRARY_ -O2 -fPIC -fvisibility=hidden -shared -s -o "$1" -x c ffi/include/muster.h -ldl
}

# compile_prelude OUTPUT COMPILER... takes two steps, because Zig hides the C library's headers under -nostdlib.
compile_prelude() {
  "${@:2}" -std=gnu11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -Wall -Wextra -O1 -fPIC -fvisibility=hidden -ffreestanding \
    -fno-stack-protector -c -o "$1.o" ffi/prelude.c
  "${@:2}" -shared -nostdlib -s -Wl,-e,prelude -o "$1" "$1.o"
}

# compile_binary OUTPUT [FLAG...] embeds the two libraries and the prelude in build/ of the current directory.
# Without the two autoload flags, a .env or bunfig.toml in a job's directory could change a rank. Trimming drops the
# parts of Bun and the locales that muster never uses, which is nearly half of the file.
# Machine code starts sooner than bytecode. But Bun cannot make it for another machine, and its compiler is young,
# so only x86-64 gets it, where every test runs.
compile_binary() {
  local form=--bytecode remarks
  if [[ $(uname -m) == x86_64 && " $* " != *" --target=bun-linux-arm64 "* ]]; then form=--aot; fi
  if ! remarks=$(bun build src/cli/main.ts --compile $form --format=esm --splitting --minify --trim-locales=en \
    --no-compile-autoload-dotenv --no-compile-autoload-bunfig --outfile "$@" 2>&1); then
    echo "$remarks" >&2
    return 1
  fi
  bun "$checkout/scripts/add-prelude.ts" "$1" build/prelude.so
}

if [[ $(bun --version 2>/dev/null) != "$bun_version" ]]; then
  echo "Installing Bun $bun_version into .tools" >&2
  install_package .tools/bun "$bun_package@$bun_version" >&2
  hash -r
fi

if [[ ! -e node_modules/.installed || bun.lock -nt node_modules/.installed ]]; then
  bun install --silent --frozen-lockfile --ignore-scripts >&2
  touch node_modules/.installed
fi
