// Positions device labels so that they overlap no device, fault marker or other label.

const CELL_PX = 4;
const HALF_HEIGHT_PX = 7;
const GAP_PX = CELL_PX + 1;

function listCells(x, y, halfWidth, halfHeight) {
  const cells = [];
  for (let column = Math.floor((x - halfWidth) / CELL_PX); column * CELL_PX < x + halfWidth; column++) {
    for (let row = Math.floor((y - halfHeight) / CELL_PX); row * CELL_PX < y + halfHeight; row++) {
      cells.push(column * 2 ** 16 + row);
    }
  }
  return cells;
}

export class OccupancyGrid {
  #occupiedCells = new Set();

  reserveArea(x, y, halfWidth, halfHeight = halfWidth) {
    for (const cell of listCells(x, y, halfWidth, halfHeight)) this.#occupiedCells.add(cell);
  }

  /** Reserves the first free area around a circle. Returns its centre's offset, or undefined. */
  reserveLabel(x, y, radius, halfWidth) {
    const distanceX = radius + GAP_PX + halfWidth;
    const distanceY = radius + GAP_PX + HALF_HEIGHT_PX;
    const isFree = ([dx, dy]) => !listCells(x + dx, y + dy, halfWidth, HALF_HEIGHT_PX).some((cell) => this.#occupiedCells.has(cell));
    const offset = [[0, distanceY], [0, -distanceY], [distanceX, 0], [-distanceX, 0]].find(isFree);
    if (offset) this.reserveArea(x + offset[0], y + offset[1], halfWidth, HALF_HEIGHT_PX);
    return offset;
  }
}
