// The page is drawn from its state. Whatever changes the state asks for a redraw.

const SOON_MS = 50; // a stream redraws no more often, which leaves the processor to the model

let draw = () => {};
let timer = null;

export function drawWith(drawPage) {
  draw = drawPage;
}

export function redraw() {
  clearTimeout(timer);
  timer = null;
  draw();
}

export function redrawSoon() {
  timer ??= setTimeout(redraw, SOON_MS);
}
