"""Side effects: claimed before they start, and given their outcome afterwards."""

from signoff.core.errors import StorageError
from signoff.core.text import digest
from signoff.storage.records import Effect
from signoff.storage.tables import Tables, dump


class Effects(Tables):
    def get(self, key: str) -> Effect | None:
        return self._one(Effect, "SELECT data FROM signoff_effects WHERE key = ?", key)

    def claim(self, effect: Effect) -> None:
        """Takes the right to make this attempt, which nobody can take a second time."""
        claimed = self._execute(
            "INSERT INTO signoff_effects VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE"
            " SET attempts = excluded.attempts, at = excluded.at, data = excluded.data"
            " WHERE signoff_effects.attempts = excluded.attempts - 1",
            (
                effect.key,
                effect.thread_id,
                digest(effect.tool, effect.args),
                effect.attempts,
                effect.at.timestamp(),
                dump(effect),
            ),
        )
        if not claimed.rowcount:
            raise StorageError(f"Another run has claimed this call of {effect.tool}, so this run did not start it.")

    def release(self, key: str, earlier: Effect | None) -> None:
        """Takes back a claim whose tool was never started."""
        self._execute("DELETE FROM signoff_effects WHERE key = ?", (key,))
        if earlier:
            self.claim(earlier)

    def update(self, effect: Effect) -> None:
        row = (dump(effect), effect.key, effect.attempts)
        self._execute("UPDATE signoff_effects SET data = ? WHERE key = ? AND attempts = ?", row)

    def identical(self, thread_id: str, tool: str, args: dict[str, object]) -> list[Effect]:
        """The thread's latest effects with this tool and these arguments, newest first."""
        sql = "SELECT data FROM signoff_effects WHERE thread_id = ? AND digest = ? ORDER BY at DESC LIMIT 10"
        return self._all(Effect, sql, thread_id, digest(tool, args))

    def latest(self, thread_id: str, count: int) -> list[Effect]:
        """Oldest first."""
        sql = "SELECT data FROM signoff_effects WHERE thread_id = ? ORDER BY at DESC LIMIT ?"
        return self._all(Effect, sql, thread_id, count)[::-1]
