// Each button lists its keys. A key that is held down mustn't judge the pairs that follow.
addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const buttons = [...document.querySelectorAll("button[aria-keyshortcuts]")];
  const button = buttons.find((each) => each.ariaKeyShortcuts.toLowerCase().split(" ").includes(event.key.toLowerCase()));
  if (!button) return;
  event.preventDefault();
  button.click();
});
