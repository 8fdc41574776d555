// The model, strength and dehaze controls.

import { formatPercent, getElement, setText } from "./dom.js";
import { notify, refreshSelected, state } from "./store.js";

const SHIPPED_MODELS = new Map([
  ["best", ["Best quality", "Removes the most rain, and also fades drops on glass. Slow on video."]],
  ["fast", ["Fast", "Many times quicker, and leaves a little more rain. Made for video."]],
  ["phmnet", ["PHMNet (research)", "A network from a research paper, for comparison. The slowest."]],
  ["damnet", ["DAMNet (research)", "A network from a research paper, for comparison."]],
]);
const modelSelect = getElement("model");

function showSettings() {
  for (const id of ["strength", "dehaze"]) {
    const text = formatPercent(getElement(id).value / 100);
    setText(getElement(`${id}-value`), text);
    getElement(id).setAttribute("aria-valuetext", text);
  }
  setText(getElement("model-hint"), modelSelect.selectedOptions[0]?.title);
}

/** Copy the controls into the state and into their labels, so that all three agree. */
function readSettings() {
  const [strength, dehaze] = ["strength", "dehaze"].map((id) => getElement(id).value / 100);
  state.settings = { model: modelSelect.value, strength, dehaze };
  state.showsRain = getElement("rain").checked;
  showSettings();
}

/** List the server's models. The chosen one stays chosen if the server still has it. */
export function setModels(models) {
  const describe = ({ name, description }) => SHIPPED_MODELS.get(name) ?? [name, description];
  const createOption = (value, [text, title]) => Object.assign(new Option(text, value), { title });
  const options = models.map((model) => createOption(model.name, describe(model)));
  const [imageModel, videoModel] = ["image", "video"].map((type) => models.find((model) => model.default_for.includes(type)));
  if (imageModel !== videoModel) {
    const hint = `“${describe(imageModel)[0]}” for photos, and “${describe(videoModel)[0]}” for video.`;
    options.unshift(createOption("", ["Automatic", hint]));
  }
  modelSelect.replaceChildren(...options);
  modelSelect.selectedIndex = Math.max(0, options.findIndex((option) => option.value === state.settings.model));
  readSettings();
}

for (const id of ["model", "strength", "dehaze", "rain"]) {
  getElement(id).addEventListener("input", showSettings);
  getElement(id).addEventListener("change", () => {
    readSettings();
    refreshSelected();
  });
}
// A browser that restores controls after Back does so without a change event, around pageshow.
addEventListener("pageshow", () =>
  setTimeout(() => {
    readSettings();
    notify();
  }),
);
readSettings();
