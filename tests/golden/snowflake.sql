-- view
CREATE OR REPLACE VIEW "DB"."ONEROW_x"."latest"
COPY GRANTS AS
SELECT
  "id",
  "name",
  "at"
FROM (
  SELECT
    "id",
    "name",
    "at"
  FROM (
    SELECT
      "id",
      "name",
      "at",
      ROW_NUMBER() OVER (
        PARTITION BY "id", CASE WHEN "id" IS NULL THEN "id" END, CASE WHEN "id" IS NULL THEN COLLATE("name", '') END, CASE WHEN "id" IS NULL THEN "at" END
        ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, COLLATE("name", '') DESC NULLS LAST, "at" DESC NULLS LAST
      ) = 1 AS "_onerow_kept",
      "id" IS NULL AS "_onerow_blank",
      FALSE AS "_onerow_tie"
    FROM "ONEROW_x"."orders" AS "r"
  ) AS "c"
  WHERE
    "_onerow_kept"
) AS "s";
-- in place
CREATE TEMPORARY TABLE "_ONEROW_REPEATED_x" AS
SELECT
  "_onerow_hash"
FROM (
  SELECT
    HASH("id") AS "_onerow_hash"
  FROM (
    SELECT
      "id",
      "name",
      "at"
    FROM "DB"."ONEROW_x"."orders" AS "r"
  ) AS "r"
) AS "h"
GROUP BY
  "_onerow_hash"
HAVING
  COUNT(*) > 1;
CREATE TEMPORARY TABLE "_ONEROW_RANKED_x" AS
SELECT
  "id",
  "name",
  "at",
  ROW_NUMBER() OVER (
    PARTITION BY "id"
    ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, COLLATE("name", '') DESC NULLS LAST, "at" DESC NULLS LAST
  ) = 1 AS "_onerow_kept",
  FALSE AS "_onerow_blank",
  DENSE_RANK() OVER (
    PARTITION BY "id"
    ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, COLLATE("name", '') DESC NULLS LAST, "at" DESC NULLS LAST
  ) = 2
  AND ROW_NUMBER() OVER (
    PARTITION BY "id"
    ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, COLLATE("name", '') DESC NULLS LAST, "at" DESC NULLS LAST
  ) = RANK() OVER (
    PARTITION BY "id"
    ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, COLLATE("name", '') DESC NULLS LAST, "at" DESC NULLS LAST
  )
  AND RANK() OVER (PARTITION BY "id" ORDER BY "at" DESC NULLS LAST) = 1 AS "_onerow_tie"
FROM (
  SELECT
    *
  FROM (
    SELECT
      "id",
      "name",
      "at"
    FROM "DB"."ONEROW_x"."orders" AS "r"
  ) AS "r"
  WHERE
    HASH("id") IN (
      SELECT
        "_onerow_hash"
      FROM "_ONEROW_REPEATED_x" AS "h"
    )
) AS "r";
CREATE TABLE IF NOT EXISTS "DB"."ONEROW_x"."_onerow_orders__aside_1_1" (
  "id" NUMBER(38,0),
  "name" VARCHAR,
  "at" TIMESTAMP_NTZ(9)
);
GRANT OWNERSHIP ON TABLE "DB"."ONEROW_x"."_onerow_orders__aside_1_1" TO ROLE "SYSADMIN" REVOKE CURRENT GRANTS;
INSERT INTO "DB"."ONEROW_x"."_onerow_orders__aside_1_1" (
  "id",
  "name",
  "at"
)
SELECT
  "id",
  "name",
  "at"
FROM (
  SELECT
    "id",
    "name",
    "at"
  FROM "_ONEROW_RANKED_x" AS "c"
  WHERE
    NOT "_onerow_kept"
) AS "r";
DELETE FROM "DB"."ONEROW_x"."orders" AS "t"
WHERE
  EXISTS(
    SELECT
      1
    FROM (
      SELECT
        "id",
        "name",
        "at"
      FROM "_ONEROW_RANKED_x" AS "c"
      WHERE
        NOT "_onerow_kept"
    ) AS "b"
    WHERE
      "t"."id" IS NOT DISTINCT FROM "b"."id"
      AND (
        (
          COLLATE("t"."name", '')
        ) IS NOT DISTINCT FROM (
          COLLATE("b"."name", '')
        )
        AND "t"."at" IS NOT DISTINCT FROM "b"."at"
      )
  );
INSERT INTO "DB"."ONEROW_x"."orders" (
  "id",
  "name",
  "at"
)
SELECT
  "id",
  "name",
  "at"
FROM (
  SELECT
    *
  FROM (
    SELECT
      "id",
      "name",
      "at"
    FROM "_ONEROW_RANKED_x" AS "c"
    WHERE
      "_onerow_kept"
  ) AS "t"
  WHERE
    EXISTS(
      SELECT
        1
      FROM (
        SELECT
          "id",
          "name",
          "at"
        FROM "_ONEROW_RANKED_x" AS "c"
        WHERE
          NOT "_onerow_kept"
      ) AS "b"
      WHERE
        "t"."id" IS NOT DISTINCT FROM "b"."id"
        AND (
          (
            COLLATE("t"."name", '')
          ) IS NOT DISTINCT FROM (
            COLLATE("b"."name", '')
          )
          AND "t"."at" IS NOT DISTINCT FROM "b"."at"
        )
    )
) AS "r";
-- fingerprint
SELECT
  "id",
  "name",
  "at",
  "_fingerprint"
FROM (
  SELECT
    "id",
    "name",
    "at",
    MD5(
      (
        (
          COALESCE('v1;', '') || COALESCE(
            (
              'at=' || (
                RTRIM(RTRIM(TO_CHAR("at", 'YYYY-MM-DD HH24:MI:SS.FF9'), '0'), '.') || ';'
              )
            ),
            ''
          )
        ) || (
          COALESCE((
            'id=' || (
              CAST("id" AS VARCHAR) || ';'
            )
          ), '') || COALESCE(
            (
              'name=' || (
                REPLACE(REPLACE(COLLATE("name", ''), '\\', '\\\\'), ';', '\\;') || ';'
              )
            ),
            ''
          )
        )
      )
    ) AS "_fingerprint"
  FROM "DB"."ONEROW_x"."orders" AS "r"
) AS "r";
-- upsert
CREATE TEMPORARY TABLE "_ONEROW_REPEATED_x" AS
SELECT
  "_onerow_hash"
FROM (
  SELECT
    HASH("id") AS "_onerow_hash"
  FROM (
    SELECT
      "id" AS "id",
      "name" AS "name",
      "at" AS "at",
      "_onerow_position" AS "_onerow_position",
      "_onerow_file" AS "_onerow_file",
      "_onerow_deleted" AS "_onerow_deleted"
    FROM "_ONEROW_STAGED_x" AS "r"
  ) AS "r"
) AS "h"
GROUP BY
  "_onerow_hash"
HAVING
  COUNT(*) > 1;
CREATE TEMPORARY TABLE "_ONEROW_CLASSIFIED_x" AS
SELECT
  "b"."id" AS "id",
  "b"."name" AS "name",
  "b"."at" AS "at",
  CASE
    WHEN NOT "t"."_onerow_found" IS NULL
    AND CASE
      WHEN "t"."at" > "b"."at" OR (
        "b"."at" IS NULL AND NOT "t"."at" IS NULL
      )
      THEN TRUE
      WHEN "t"."at" < "b"."at" OR (
        "t"."at" IS NULL AND NOT "b"."at" IS NULL
      )
      THEN FALSE
      ELSE FALSE
    END
    THEN 4
    WHEN "b"."_onerow_deleted"
    THEN CASE WHEN NOT "t"."_onerow_found" IS NULL THEN 5 ELSE 6 END
    WHEN NOT (
      NOT "t"."_onerow_found" IS NULL
    )
    THEN 0
    WHEN NOT (
      "b"."id" IS NOT DISTINCT FROM "t"."id"
      AND (
        COLLATE("b"."name", '')
      ) IS NOT DISTINCT FROM (
        COLLATE("t"."name", '')
      )
    )
    THEN 1
    WHEN "b"."at" IS NOT DISTINCT FROM "t"."at"
    THEN 3
    ELSE 2
  END AS "_onerow_outcome",
  FALSE AS "_onerow_has_tombstone",
  (
    NOT "t"."_onerow_found" IS NULL
  )
  AND NOT CASE
    WHEN "b"."at" > "t"."at" OR (
      "t"."at" IS NULL AND NOT "b"."at" IS NULL
    )
    THEN TRUE
    WHEN "b"."at" < "t"."at" OR (
      "b"."at" IS NULL AND NOT "t"."at" IS NULL
    )
    THEN FALSE
    ELSE FALSE
  END AS "_onerow_tied"
FROM (
  SELECT
    "id",
    "name",
    "at",
    "_onerow_position",
    "_onerow_file",
    "_onerow_deleted"
  FROM (
    SELECT
      "id" AS "id",
      "name" AS "name",
      "at" AS "at",
      "_onerow_position" AS "_onerow_position",
      "_onerow_file" AS "_onerow_file",
      "_onerow_deleted" AS "_onerow_deleted"
    FROM "_ONEROW_STAGED_x" AS "r"
  ) AS "r"
) AS "b"
LEFT JOIN (
  SELECT
    "id",
    "name",
    "at",
    TRUE AS "_onerow_found"
  FROM "DB"."ONEROW_x"."orders"
) AS "t"
  ON "b"."id" = "t"."id";
CREATE TABLE IF NOT EXISTS "DB"."ONEROW_x"."_onerow_orders__undo_2_1" (
  "id" NUMBER(38,0),
  "name" VARCHAR,
  "at" TIMESTAMP_NTZ(9),
  "_onerow_step" NUMBER(38,0),
  "_onerow_hash" NUMBER(38,0)
);
GRANT OWNERSHIP ON TABLE "DB"."ONEROW_x"."_onerow_orders__undo_2_1" TO ROLE "SYSADMIN" REVOKE CURRENT GRANTS;
INSERT INTO "DB"."ONEROW_x"."_onerow_orders__undo_2_1" (
  "id",
  "name",
  "at",
  "_onerow_step",
  "_onerow_hash"
)
SELECT
  "t"."id" AS "id",
  "t"."name" AS "name",
  "t"."at" AS "at",
  CAST(0 AS NUMBER(38,0)) AS "_onerow_step",
  CAST(HASH(
    CAST("t"."id" AS NUMBER(38,0)),
    COLLATE(CAST("b"."name" AS VARCHAR), ''),
    CAST("b"."at" AS TIMESTAMP_NTZ(9))
  ) % 9223372036854775807 AS NUMBER(38,0)) AS "_onerow_hash"
FROM "DB"."ONEROW_x"."orders" AS "t", (
  SELECT
    *
  FROM "_ONEROW_CLASSIFIED_x" AS "r"
  WHERE
    "_onerow_outcome" IN (1, 2)
) AS "b"
WHERE
  "b"."id" = "t"."id"
UNION ALL
SELECT
  "id" AS "id",
  CAST(NULL AS VARCHAR) AS "name",
  CAST(NULL AS TIMESTAMP_NTZ(9)) AS "at",
  CAST(1 AS NUMBER(38,0)) AS "_onerow_step",
  CAST(HASH(
    CAST("id" AS NUMBER(38,0)),
    COLLATE(CAST("name" AS VARCHAR), ''),
    CAST("at" AS TIMESTAMP_NTZ(9))
  ) % 9223372036854775807 AS NUMBER(38,0)) AS "_onerow_hash"
FROM (
  SELECT
    CAST("b"."id" AS NUMBER(38,0)) AS "id",
    CAST("b"."name" AS VARCHAR) AS "name",
    CAST("b"."at" AS TIMESTAMP_NTZ(9)) AS "at"
  FROM (
    SELECT
      "id" AS "id",
      "name" AS "name",
      "at" AS "at"
    FROM (
      SELECT
        *
      FROM "_ONEROW_CLASSIFIED_x" AS "r"
      WHERE
        "_onerow_outcome" IN (0)
    ) AS "r"
  ) AS "b"("id", "name", "at")
) AS "r";
UPDATE "DB"."ONEROW_x"."orders" AS "t" SET "name" = "b"."name", "at" = "b"."at"
FROM (
  SELECT
    *
  FROM "_ONEROW_CLASSIFIED_x" AS "r"
  WHERE
    "_onerow_outcome" IN (1, 2)
) AS "b"
WHERE
  "b"."id" = "t"."id";
INSERT INTO "DB"."ONEROW_x"."orders" (
  "id",
  "name",
  "at"
)
SELECT
  "id" AS "id",
  "name" AS "name",
  "at" AS "at"
FROM (
  SELECT
    *
  FROM "_ONEROW_CLASSIFIED_x" AS "r"
  WHERE
    "_onerow_outcome" IN (0)
) AS "r";
-- new table
CREATE TABLE "DB"."ONEROW_x"."fresh" (
  "id" NUMBER(38,0),
  "name" VARCHAR,
  "at" TIMESTAMP_NTZ(9)
)
CLUSTER BY ("at");
INSERT INTO "DB"."ONEROW_x"."fresh" (
  "id",
  "name",
  "at"
)
SELECT
  "id",
  "name",
  "at"
FROM (
  SELECT
    "id" AS "id",
    "name" AS "name",
    "at" AS "at",
    "_onerow_position" AS "_onerow_position",
    "_onerow_file" AS "_onerow_file"
  FROM "_ONEROW_STAGED_x" AS "r"
) AS "n"
ORDER BY
  "at";
