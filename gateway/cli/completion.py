"""`stateroom completion`: the scripts of cyclopts, and what they lack."""

from typing import Literal

from cyclopts import App

Shell = Literal["bash", "zsh", "fish"]

# bash splits a word at each colon, which most of Ollama's names and every URL have.
_BASH_COLONS = r"""
_stateroom_with_colons() {
  local words=() last=-1 before= word
  for word in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
    if [[ $word == : || ( $before == : && -n $word ) ]]; then
      words[last]+=$word
    else
      last=$((last + 1))
      words[last]=$word
    fi
    before=$word
  done
  COMP_WORDS=("${words[@]}")
  COMP_CWORD=$last
  _stateroom
  word=${words[last]}
  if [[ $COMP_WORDBREAKS == *:* && $word != [\"\']* ]]; then
    COMPREPLY=("${COMPREPLY[@]#"${word%"${word##*:}"}"}")  # it replaces only what follows the colon
  fi
}
"""


def completion_script(app: App, shell: Shell) -> str:
    script = app.generate_completion(shell=shell)
    if shell == "bash":
        return _BASH_COLONS + script.replace("-F _stateroom ", "-F _stateroom_with_colons ")
    if shell == "zsh":  # that script only defines its function
        return f"{script}\ncompdef _cyclopts_stateroom stateroom"
    return script
