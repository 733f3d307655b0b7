// The map's camera: panning, zooming, and dragging a device.

const MARGIN_PX = 70;
const DRAG_THRESHOLD_PX = 4;
const KEY_STEP_PX = 15;

export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  isDragging = false;

  /** `findDevice` returns an element's device, if any. `onDeviceMoved` is called after a move ends. */
  constructor(canvas, { findDevice, onChange, onDeviceMoved }) {
    Object.assign(this, { canvas, findDevice, onChange, onDeviceMoved });
    canvas.addEventListener("pointerdown", (event) => this.#startDrag(event));
    canvas.addEventListener("dragstart", (event) => event.preventDefault());
    canvas.addEventListener("keydown", (event) => this.#handleArrowKey(event));
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const bounds = canvas.getBoundingClientRect();
      this.zoomBy(Math.exp(-event.deltaY / 500), event.clientX - bounds.x, event.clientY - bounds.y);
    });
    new ResizeObserver(() => onChange()).observe(canvas);
  }

  /** Returns a device's screen position. Drawing in screen coordinates keeps sizes fixed at any zoom. */
  toScreen({ x, y }) {
    return [x * this.scale + this.x, y * this.scale + this.y];
  }

  zoomBy(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    factor = Math.min(Math.max(this.scale * factor, 0.01), 4) / this.scale;
    this.x = x - (x - this.x) * factor;
    this.y = y - (y - this.y) * factor;
    this.scale *= factor;
    this.onChange();
  }

  fitDevices(devices) {
    const { clientWidth, clientHeight } = this.canvas;
    const xs = devices.map((device) => device.x);
    const ys = devices.map((device) => device.y);
    const left = Math.min(...xs);
    const right = Math.max(...xs);
    const top = Math.min(...ys);
    const bottom = Math.max(...ys);
    this.scale = Math.min((clientWidth - 2 * MARGIN_PX) / (right - left), (clientHeight - 1.4 * MARGIN_PX) / (bottom - top), 2);
    this.x = (clientWidth - (left + right) * this.scale) / 2;
    this.y = (clientHeight - (top + bottom) * this.scale) / 2;
    this.onChange();
  }

  /** Moves `device` by a distance in pixels, or pans the camera if `device` is null. */
  #moveBy(device, dx, dy) {
    const target = device ?? this;
    const scale = device ? this.scale : 1;
    target.x += dx / scale;
    target.y += dy / scale;
    this.onChange();
  }

  #startDrag(startEvent) {
    if (startEvent.button) return;
    const device = this.findDevice(startEvent.target);
    const listeners = new AbortController();
    let lastEvent = startEvent;
    addEventListener("pointermove", (event) => {
      const dx = event.clientX - lastEvent.clientX;
      const dy = event.clientY - lastEvent.clientY;
      if (lastEvent === startEvent && Math.hypot(dx, dy) < DRAG_THRESHOLD_PX) return;
      this.isDragging = true;
      this.#moveBy(device, dx, dy);
      lastEvent = event;
    }, { signal: listeners.signal });
    const endDrag = () => {
      listeners.abort();
      if (!this.isDragging) return;
      this.isDragging = false;
      // The click that ends a drag must not follow the link under it.
      addEventListener("click", (event) => event.preventDefault(), { capture: true, signal: AbortSignal.timeout(50) });
      if (device) this.onDeviceMoved();
    };
    for (const name of ["pointerup", "pointercancel"]) addEventListener(name, endDrag, { signal: listeners.signal });
  }

  #handleArrowKey(event) {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    const device = this.findDevice(event.target);
    if (!step || !device) return;
    event.preventDefault();
    this.#moveBy(device, step[0] * KEY_STEP_PX, step[1] * KEY_STEP_PX);
    this.onDeviceMoved();
  }
}
