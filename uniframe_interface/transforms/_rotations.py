"""The forms of a rotation, and arithmetic on them, in any framework.

Every form is read into a unit quaternion and written from one. A function here takes and gives a list of arrays, one
for each number of the form, so that it needs nothing of a framework but elementwise operations.
"""

import math
import re
from typing import Any, NamedTuple, TypeAlias

from ..arrays import Array
from ..backends import backend_of

Numbers: TypeAlias = list[Array]

_SIZES = {"quat_xyzw": 4, "quat_wxyz": 4, "rotvec": 3, "rot6d": 6, "matrix": 9}
_EULER = re.compile(r"euler_([xyz]{3}|[XYZ]{3})")
_GIMBAL_LOCK = 1e-7  # In radians. It is SciPy's threshold.
_SMALL_ANGLE = 1e-4
_ORTHOGONALISING_STEPS = 8


class Quaternion(NamedTuple):
    """Rotations as unit quaternions."""

    x: Array
    y: Array
    z: Array
    w: Array

    def inverse(self) -> "Quaternion":
        return Quaternion(-self.x, -self.y, -self.z, self.w)

    def after(self, other: "Quaternion") -> "Quaternion":
        """The product `self * other`, which turns by `other` first."""
        ours = list(self[:3])
        theirs = list(other[:3])
        crossed = _cross(ours, theirs)
        x, y, z = (self.w * theirs[axis] + other.w * ours[axis] + crossed[axis] for axis in range(3))
        return Quaternion(x, y, z, self.w * other.w - _dot(ours, theirs))

    def turn(self, vector: Numbers) -> Numbers:
        return [_dot(row, vector) for row in _matrix_rows(self)]


def size_of(form: str) -> int:
    """How many numbers a rotation has in this form."""
    if form in _SIZES:
        return _SIZES[form]
    euler = _EULER.fullmatch(str(form))
    if euler is None or euler[1][1] in (euler[1][0], euler[1][2]):
        raise ValueError(
            f"a rotation is one of {list(_SIZES)}, or Euler angles such as 'euler_xyz' (about fixed axes) "
            f"or 'euler_ZYX' (about the moving axes); got {form!r}"
        )
    return 3


def read_rotation(numbers: Numbers, form: str) -> Quaternion:
    """Numbers that are a little off, as a policy predicts them, give the rotation that they are nearest to."""
    xp = backend_of(numbers[0]).xp
    if form == "quat_xyzw":
        return Quaternion(*_normalised(xp, numbers, "a quaternion of length 0"))
    if form == "quat_wxyz":
        return read_rotation([*numbers[1:], numbers[0]], "quat_xyzw")
    if form == "rotvec":
        return _from_rotvec(xp, numbers)
    if form == "rot6d":
        return _from_matrix(xp, _gram_schmidt(xp, numbers[:3], numbers[3:]))
    if form == "matrix":
        return _from_matrix(xp, _nearest_orthogonal(xp, [numbers[:3], numbers[3:6], numbers[6:]]))
    return _from_euler(xp, numbers, form.removeprefix("euler_"))


def write_rotation(rotation: Quaternion, form: str) -> Numbers:
    xp = backend_of(rotation.w).xp
    if form == "quat_xyzw":
        return list(rotation)
    if form == "quat_wxyz":
        return [rotation.w, *rotation[:3]]
    if form == "rotvec":
        return _to_rotvec(xp, rotation)
    if form in ("rot6d", "matrix"):
        return [entry for row in _matrix_rows(rotation) for entry in row][: _SIZES[form]]
    return _to_euler(xp, rotation, form.removeprefix("euler_"))


def _dot(first: Numbers, second: Numbers) -> Array:
    products = [a * b for a, b in zip(first, second, strict=True)]
    return sum(products[1:], products[0])


def _cross(first: Numbers, second: Numbers) -> Numbers:
    return [first[i] * second[j] - first[j] * second[i] for i, j in ((1, 2), (2, 0), (0, 1))]


def _check_positive(values: Array, fault: str) -> None:
    """On a device or under jit a check would stall or fail, and the result is NaN instead."""
    if backend_of(values).is_on_host(values) and bool((values <= 0).any()):
        raise ValueError(f"holds {fault}, which is no rotation; if it is padding, use pad='edge'")


def _normalised(xp: Any, vector: Numbers, fault: str) -> Numbers:
    length = xp.sqrt(_dot(vector, vector))
    _check_positive(length, fault)
    return [entry / length for entry in vector]


def _from_rotvec(xp: Any, vector: Numbers) -> Quaternion:
    square = _dot(vector, vector)
    is_small = square < _SMALL_ANGLE**2
    angle = xp.sqrt(xp.where(is_small, xp.ones_like(square), square))  # The root of 0 has no gradient.
    scale = xp.where(is_small, 0.5 - square / 48, xp.sin(angle / 2) / angle)
    x, y, z = (entry * scale for entry in vector)
    return Quaternion(x, y, z, xp.where(is_small, 1 - square / 8, xp.cos(angle / 2)))


def _to_rotvec(xp: Any, rotation: Quaternion) -> Numbers:
    vector = list(rotation[:3])
    square = _dot(vector, vector)
    is_small = square < _SMALL_ANGLE**2
    sine = xp.sqrt(xp.where(is_small, xp.ones_like(square), square))
    scale = xp.where(is_small, 2 + square / 3, 2 * xp.atan2(sine, xp.abs(rotation.w)) / sine)
    scale = xp.where(rotation.w < 0, -scale, scale)  # The shorter way round.
    return [entry * scale for entry in vector]


def _matrix_rows(rotation: Quaternion) -> list[Numbers]:
    x, y, z, w = rotation
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]


def _gram_schmidt(xp: Any, first: Numbers, second: Numbers) -> list[Numbers]:
    fault = "two rows of a matrix that span no plane"
    first = _normalised(xp, first, fault)
    third = _normalised(xp, _cross(first, second), fault)
    return [first, _cross(third, first), third]


def _nearest_orthogonal(xp: Any, rows: list[Numbers]) -> list[Numbers]:
    """Newton's iteration for the polar decomposition: the mean of a matrix and its inverse transpose."""
    for _ in range(_ORTHOGONALISING_STEPS):
        cofactors = [_cross(rows[1], rows[2]), _cross(rows[2], rows[0]), _cross(rows[0], rows[1])]
        determinant = _dot(rows[0], cofactors[0])
        _check_positive(determinant, "a matrix that mirrors or flattens")
        scale = determinant ** (1 / 3)
        rows = [
            [(entry + cofactor / scale) / (2 * scale) for entry, cofactor in zip(*pair, strict=True)]
            for pair in zip(rows, cofactors, strict=True)
        ]
    return rows


def _from_matrix(xp: Any, rows: list[Numbers]) -> Quaternion:
    """Shepperd's method: each candidate is the quaternion times one of its own entries, and the largest is used."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rows
    candidates = [
        [1 + xx - yy - zz, yx + xy, zx + xz, zy - yz],
        [yx + xy, 1 - xx + yy - zz, zy + yz, xz - zx],
        [zx + xz, zy + yz, 1 - xx - yy + zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
    ]
    best = candidates[0]
    largest = best[0]
    for number, candidate in enumerate(candidates[1:], 1):
        is_larger = candidate[number] > largest
        best = [xp.where(is_larger, new, old) for new, old in zip(candidate, best, strict=True)]
        largest = xp.where(is_larger, candidate[number], largest)
    return Quaternion(*_normalised(xp, best, "a matrix of zeros"))


def _from_euler(xp: Any, angles: Numbers, axes: str) -> Quaternion:
    turns = []
    for axis, angle in zip(axes.lower(), angles, strict=True):
        x, y, z = (xp.sin(angle / 2) if name == axis else xp.zeros_like(angle) for name in "xyz")
        turns.append(Quaternion(x, y, z, xp.cos(angle / 2)))
    outer, middle, inner = turns if axes.isupper() else turns[::-1]
    return outer.after(middle).after(inner)


def _to_euler(xp: Any, rotation: Quaternion, axes: str) -> Numbers:
    """The method of Bernardes and Viollet (2022). In gimbal lock the last angle is 0, as in SciPy."""
    is_intrinsic = axes.isupper()
    i, j, k = ("xyz".index(axis) for axis in (axes.lower()[::-1] if is_intrinsic else axes))
    repeats_axis = i == k
    if repeats_axis:
        k = 3 - i - j
    parity = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = rotation.w, rotation[i], rotation[j], rotation[k] * parity
    if not repeats_axis:
        a, b, c, d = a - c, b + d, c + a, d - b

    middle = 2 * xp.atan2(xp.sqrt(c * c + d * d), xp.sqrt(a * a + b * b))
    half_sum = xp.atan2(b, a)
    half_difference = xp.atan2(d, c)
    # In a lock only one of the two means anything, and the other is chosen to make an angle 0.
    sign = -1 if is_intrinsic else 1
    is_locked_at_0 = middle <= _GIMBAL_LOCK
    is_locked_at_pi = middle >= math.pi - _GIMBAL_LOCK
    half_difference = xp.where(is_locked_at_0, -sign * half_sum, half_difference)
    half_sum = xp.where(is_locked_at_pi, -sign * half_difference, half_sum)

    first = half_sum - half_difference
    last = half_sum + half_difference
    if not repeats_axis:
        last = last * parity
        middle = middle - math.pi / 2
    angles = [_within_half_a_turn(xp, first), middle, _within_half_a_turn(xp, last)]
    return angles[::-1] if is_intrinsic else angles


def _within_half_a_turn(xp: Any, angle: Array) -> Array:
    angle = xp.where(angle > math.pi, angle - 2 * math.pi, angle)
    return xp.where(angle < -math.pi, angle + 2 * math.pi, angle)
