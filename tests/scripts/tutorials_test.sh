#!/usr/bin/env bash
# tutorials_test.sh PROGRAM [MPIRUN]: checks the manual, and runs its tutorials in miniature.
#
# Every ```sh block of the README and the tutorials is run, unless the line above it is
# <!-- Not run: REASON -->. On all pages, relative links and their anchors must exist, and so must
# the source files that are named, and the options of each lapidary command in a block.
set -euo pipefail
program=$(readlink -f "$1")
mpirun=${2:-}
root=$(readlink -f "$(dirname "$(readlink -f "$0")")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$root"

failures=0
complain() {
  echo "$*" >&2
  failures=$((failures + 1))
}

prose() { awk '/^ *```/ { in_block = !in_block; next } !in_block' "$1"; }

# The anchors that GitHub makes from a page's headings.
anchors() { prose "$1" | sed -n 's/^##* //p' | tr 'A-Z ' 'a-z-' | tr -cd 'a-z0-9_\n-'; }

check_links() {
  local page=$1 link path target
  while read -r link; do
    [[ $link != *://* ]] || continue
    path=${link%%#*}
    target=$(dirname "$page")/${path:-$(basename "$page")}
    if [[ ! -e $target ]]; then
      complain "$page: the link to $link leads to no file"
    elif [[ $link == *#* ]] && ! grep -qxF -- "${link#*#}" <<<"$(anchors "$target")"; then
      complain "$page: the link to $link leads to no heading"
    fi
  done < <(prose "$page" | grep -o ']([^)]*)' | sed 's/^](//; s/)$//')
}

# blocks PAGE all|runnable: prints the page's sh blocks.
blocks() {
  awk -v which="$2" '
    /^```/ { wanted = $0 == "```sh" && (which == "all" || previous !~ /^<!-- Not run: .+ -->$/); next }
    wanted { print }
    { previous = $0 }' "$1"
}

check_options() {
  local page=$1 command arguments help option
  while read -r _ command arguments; do
    help=$("$program" "$command" --help) || complain "$page: there is no command $command"
    while read -r option; do
      grep -qE -- "$option([^a-z0-9-]|$)" <<<"$help" || complain "$page: $command has no $option"
    done < <(grep -oE -- '--[a-z][a-z0-9-]*' <<<"$arguments")
  done < <(blocks "$page" all | sed -e ':join' -e '/\\$/ { N; s/\\\n//; b join }' |
    grep -oE '(lapidary|scripts/run) [a-z]+ .*')
}

check_paths() {
  local page=$1 path
  while read -r path; do
    [[ -e $path ]] || complain "$page: there is no $path"
  done < <(grep -oE '\b(util|compression|ops|backprop|evals|train|tests|scripts)/[a-z0-9_/-]+\.(py|sh|h|cc|cuh)\b' "$page")
}

for page in README.md CHANGELOG.md examples/README.md $(find docs -name '*.md' | sort); do
  check_links "$page"
  [[ $page == CHANGELOG.md ]] || check_paths "$page" # That page also names files that are gone.
  check_options "$page"
done

# Each tutorial may use what those before it made. A new one must take a place in this order.
tutorials=(docs/tutorials/{install,pretrain,finetune,classify,extract,tools}.md
  docs/tutorials/{distill,preferences,rewards,ollama,several-gpus,python,cpp}.md)
for page in README.md docs/tutorials/*.md; do
  [[ " README.md ${tutorials[*]} " == *" $page "* ]] || complain "$page is not listed in $0"
  # shellcheck disable=SC2016 # The backticks are Markdown.
  if grep -nE '^ +[`]{3}|^[`]{3}(bash|shell|console)' "$page" || prose "$page" | grep -E '^    '; then
    complain "$page: put commands in an unindented sh block, so that they are run"
  fi
done

# The C++ tutorial shows the files of an example that other tests build and run.
for shown in cpp:main.cc cmake:CMakeLists.txt; do
  sed -n "/^\`\`\`${shown%:*}\$/,/^\`\`\`\$/p" docs/tutorials/cpp.md | sed '1d;$d' |
    diff - "examples/finetune_and_chat/${shown#*:}" || complain "cpp.md differs from ${shown#*:}"
done
((failures == 0))

# The scratch folder imitates a checkout, in which lapidary is the real program with less to do.
cd "$scratch"
mkdir -p bin scripts .env/bin
ln -s "$root"/{backprop,examples,ops,train} .
cat >bin/lapidary <<END
#!/usr/bin/env bash
case \$1 in
  train | finetune) set -- "\$@" --steps 2 --threads 1 ;;
  generate | chat | predict) set -- "\$@" --max-tokens 5 --threads 1 ;;
  eval | export | gradcheck) set -- "\$@" --threads 1 ;;
esac
exec ${program@Q} "\$@"
END
ln -s ../bin/lapidary scripts/run
printf '#!/usr/bin/env bash\n' >.env/bin/mpirun
if [[ -x $mpirun ]]; then
  # The launcher's script adds --bind-to itself, and mpirun refuses to be given that twice.
  cat >>.env/bin/mpirun <<END
[[ \$3 != --bind-to ]] || set -- "\${@:1:2}" "\${@:5}"
exec ${root@Q}/tests/support/mpirun.sh ${mpirun@Q} "\$@"
END
else
  echo "this build has no MPI, so the commands that start with mpirun are not run"
fi
chmod +x bin/lapidary .env/bin/mpirun
export PATH=$scratch/bin:$PATH HF_HUB_OFFLINE=1

cat "$root"/docs/tutorials/*.md >book.txt
head -n 20 "$root/README.md" >sequel.txt
# A folder takes precedence over the hub id with the same name.
lapidary train --data examples/finetune/chats.jsonl --vocab-size 400 --seq-len 512 \
  --out HuggingFaceTB/SmolLM2-135M-Instruct >log 2>&1 || { cat log && exit 1; }
cp -r HuggingFaceTB/SmolLM2-{135,360}M-Instruct

run_page() {
  blocks "$root/$1" runnable >commands.sh
  bash -euxo pipefail commands.sh <<<"What is a geode?" >log 2>&1 ||
    { cat log && echo "$1: the last command above failed" && exit 1; }
  echo "$1: ran $(grep -c '^+ ' log || true) commands"
}

run_page README.md
ls runs/self/model.safetensors runs/tuned/adapter_model.safetensors
rm -r runs
for page in "${tutorials[@]}"; do run_page "$page"; done

# The tutorials promise these files.
ls runs/book/report.html runs/merged/model.safetensors runs/tuned.gguf{,.Modelfile}
[[ $(wc -l <runs/predictions.jsonl) == 3 && $(wc -l <runs/labelled.csv) == 4 ]]
[[ ! -x $mpirun ]] || ls runs/two/model.safetensors
