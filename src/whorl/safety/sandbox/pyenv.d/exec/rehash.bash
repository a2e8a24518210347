# pyenv renews its shims after each `pip install`, and fails the command if it cannot write them.
# In the sandbox it renews them only if it can.
pyenv-rehash() {
  local trial
  trial="$(mktemp "$PYENV_ROOT/shims/.XXXXXX" 2>/dev/null)" || return 0
  rm "$trial"
  command pyenv-rehash
}
export -f pyenv-rehash
