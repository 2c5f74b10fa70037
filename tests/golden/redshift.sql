-- view
CREATE OR REPLACE VIEW "public"."latest" AS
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
        PARTITION BY "id", CASE WHEN "id" IS NULL THEN "id" END, CASE WHEN "id" IS NULL THEN (
          COLLATE("name", 'case_sensitive') || CHR(1)
        ) END, CASE WHEN "id" IS NULL THEN "at" END
        ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, (
          COLLATE("name", 'case_sensitive') || CHR(1)
        ) DESC NULLS LAST, "at" DESC NULLS LAST
      ) = 1 AS "_onerow_kept",
      "id" IS NULL AS "_onerow_blank",
      FALSE AS "_onerow_tie"
    FROM "public"."orders" AS r
  ) AS c
  WHERE
    "_onerow_kept"
) AS s;
-- in place
CREATE TEMPORARY TABLE "_onerow_repeated_x" AS
SELECT
  _onerow_hash
FROM (
  SELECT
    COALESCE(FNV_HASH("id", 1), 1) AS _onerow_hash
  FROM (
    SELECT
      "id",
      "name",
      "at"
    FROM "public"."orders" AS r
  ) AS r
) AS h
GROUP BY
  _onerow_hash
HAVING
  COUNT(*) > 1;
CREATE TEMPORARY TABLE "_onerow_ranked_x" AS
SELECT
  "id",
  "name",
  "at",
  ROW_NUMBER() OVER (
    PARTITION BY "id"
    ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, (
      COLLATE("name", 'case_sensitive') || CHR(1)
    ) DESC NULLS LAST, "at" DESC NULLS LAST
  ) = 1 AS "_onerow_kept",
  FALSE AS "_onerow_blank",
  DENSE_RANK() OVER (
    PARTITION BY "id"
    ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, (
      COLLATE("name", 'case_sensitive') || CHR(1)
    ) DESC NULLS LAST, "at" DESC NULLS LAST
  ) = 2
  AND ROW_NUMBER() OVER (
    PARTITION BY "id"
    ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, (
      COLLATE("name", 'case_sensitive') || CHR(1)
    ) DESC NULLS LAST, "at" DESC NULLS LAST
  ) = RANK() OVER (
    PARTITION BY "id"
    ORDER BY "at" DESC NULLS LAST, "id" DESC NULLS LAST, (
      COLLATE("name", 'case_sensitive') || CHR(1)
    ) DESC NULLS LAST, "at" DESC NULLS LAST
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
    FROM "public"."orders" AS r
  ) AS r
  WHERE
    COALESCE(FNV_HASH("id", 1), 1) IN (
      SELECT
        _onerow_hash
      FROM "_onerow_repeated_x" AS h
    )
) AS r;
CREATE TABLE "public"."_onerow_orders__aside_1_1" (
  "id" BIGINT,
  "name" VARCHAR(65535),
  "at" TIMESTAMP
);
REVOKE ALL ON "public"."_onerow_orders__aside_1_1" FROM PUBLIC;
INSERT INTO "public"."_onerow_orders__aside_1_1" (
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
  FROM "_onerow_ranked_x" AS c
  WHERE
    NOT "_onerow_kept"
) AS r;
DELETE FROM "public"."orders"
WHERE
  EXISTS(
    SELECT
      1
    FROM (
      SELECT
        "id",
        "name",
        "at"
      FROM "_onerow_ranked_x" AS c
      WHERE
        NOT "_onerow_kept"
    ) AS b
    WHERE
      (
        COALESCE("public"."orders"."id", 0) = COALESCE(b."id", 0)
        AND (
          "public"."orders"."id" IS NULL
        ) = (
          b."id" IS NULL
        )
      )
      AND (
        (
          COALESCE((
            COLLATE("public"."orders"."name", 'case_sensitive') || CHR(1)
          ), '') = COALESCE((
            COLLATE(b."name", 'case_sensitive') || CHR(1)
          ), '')
          AND (
            (
              COLLATE("public"."orders"."name", 'case_sensitive') || CHR(1)
            ) IS NULL
          ) = (
            (
              COLLATE(b."name", 'case_sensitive') || CHR(1)
            ) IS NULL
          )
        )
        AND (
          COALESCE("public"."orders"."at", '2000-01-01') = COALESCE(b."at", '2000-01-01')
          AND (
            "public"."orders"."at" IS NULL
          ) = (
            b."at" IS NULL
          )
        )
      )
  );
INSERT INTO "public"."orders" (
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
    FROM "_onerow_ranked_x" AS c
    WHERE
      "_onerow_kept"
  ) AS t
  WHERE
    EXISTS(
      SELECT
        1
      FROM (
        SELECT
          "id",
          "name",
          "at"
        FROM "_onerow_ranked_x" AS c
        WHERE
          NOT "_onerow_kept"
      ) AS b
      WHERE
        (
          COALESCE(t."id", 0) = COALESCE(b."id", 0)
          AND (
            t."id" IS NULL
          ) = (
            b."id" IS NULL
          )
        )
        AND (
          (
            COALESCE((
              COLLATE(t."name", 'case_sensitive') || CHR(1)
            ), '') = COALESCE((
              COLLATE(b."name", 'case_sensitive') || CHR(1)
            ), '')
            AND (
              (
                COLLATE(t."name", 'case_sensitive') || CHR(1)
              ) IS NULL
            ) = (
              (
                COLLATE(b."name", 'case_sensitive') || CHR(1)
              ) IS NULL
            )
          )
          AND (
            COALESCE(t."at", '2000-01-01') = COALESCE(b."at", '2000-01-01')
            AND (
              t."at" IS NULL
            ) = (
              b."at" IS NULL
            )
          )
        )
    )
) AS r;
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
                CASE
                  WHEN CAST("at" AS VARCHAR(MAX)) LIKE '%infinity'
                  THEN CAST("at" AS VARCHAR(MAX))
                  ELSE (
                    TO_CHAR("at", 'YYYY-MM-DD') || (
                      CASE WHEN "at" < '0001-01-01' THEN ' (BC)' ELSE '' END || TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM TO_CHAR("at", ' HH24:MI:SS.US')))
                    )
                  )
                END || ';'
              )
            ),
            ''
          )
        ) || (
          COALESCE((
            'id=' || (
              CAST("id" AS VARCHAR(MAX)) || ';'
            )
          ), '') || COALESCE(
            (
              'name=' || (
                REPLACE(REPLACE(COLLATE("name", 'case_sensitive'), '\\', '\\\\'), ';', '\\;') || ';'
              )
            ),
            ''
          )
        )
      )
    ) AS "_fingerprint"
  FROM "public"."orders" AS r
) AS r;
-- upsert
CREATE TEMPORARY TABLE "_onerow_repeated_x" AS
SELECT
  _onerow_hash
FROM (
  SELECT
    COALESCE(FNV_HASH("id", 1), 1) AS _onerow_hash
  FROM (
    SELECT
      "id" AS "id",
      "name" AS "name",
      "at" AS "at",
      "_onerow_position" AS "_onerow_position",
      "_onerow_file" AS "_onerow_file",
      "_onerow_deleted" AS "_onerow_deleted"
    FROM "_onerow_staged_x" AS r
  ) AS r
) AS h
GROUP BY
  _onerow_hash
HAVING
  COUNT(*) > 1;
CREATE TEMPORARY TABLE "_onerow_classified_x" AS
SELECT
  b."id" AS "id",
  b."name" AS "name",
  b."at" AS "at",
  CASE
    WHEN NOT t."_onerow_found" IS NULL
    AND CASE
      WHEN t."at" > b."at" OR (
        b."at" IS NULL AND NOT t."at" IS NULL
      )
      THEN TRUE
      WHEN t."at" < b."at" OR (
        t."at" IS NULL AND NOT b."at" IS NULL
      )
      THEN FALSE
      ELSE FALSE
    END
    THEN 4
    WHEN b."_onerow_deleted"
    THEN CASE WHEN NOT t."_onerow_found" IS NULL THEN 5 ELSE 6 END
    WHEN NOT (
      NOT t."_onerow_found" IS NULL
    )
    THEN 0
    WHEN NOT (
      COALESCE(b."id" = t."id", b."id" IS NULL AND t."id" IS NULL)
      AND COALESCE(
        (
          COLLATE(b."name", 'case_sensitive') || CHR(1)
        ) = (
          COLLATE(t."name", 'case_sensitive') || CHR(1)
        ),
        (
          COLLATE(b."name", 'case_sensitive') || CHR(1)
        ) IS NULL
        AND (
          COLLATE(t."name", 'case_sensitive') || CHR(1)
        ) IS NULL
      )
    )
    THEN 1
    WHEN COALESCE(b."at" = t."at", b."at" IS NULL AND t."at" IS NULL)
    THEN 3
    ELSE 2
  END AS "_onerow_outcome",
  FALSE AS "_onerow_has_tombstone",
  (
    NOT t."_onerow_found" IS NULL
  )
  AND NOT CASE
    WHEN b."at" > t."at" OR (
      t."at" IS NULL AND NOT b."at" IS NULL
    )
    THEN TRUE
    WHEN b."at" < t."at" OR (
      b."at" IS NULL AND NOT t."at" IS NULL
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
    FROM "_onerow_staged_x" AS r
  ) AS r
) AS b
LEFT JOIN (
  SELECT
    "id",
    "name",
    "at",
    TRUE AS "_onerow_found"
  FROM "public"."orders"
) AS t
  ON b."id" = t."id";
CREATE TABLE "public"."_onerow_orders__undo_2_1" (
  "id" BIGINT,
  "name" VARCHAR(65535),
  "at" TIMESTAMP,
  "_onerow_step" BIGINT,
  "_onerow_hash" BIGINT
);
REVOKE ALL ON "public"."_onerow_orders__undo_2_1" FROM PUBLIC;
INSERT INTO "public"."_onerow_orders__undo_2_1" (
  "id",
  "name",
  "at",
  "_onerow_step",
  "_onerow_hash"
)
SELECT
  t."id" AS "id",
  t."name" AS "name",
  t."at" AS "at",
  CAST(0 AS BIGINT) AS "_onerow_step",
  CAST(FNV_HASH(
    FNV_HASH(
      COALESCE(FNV_HASH(CAST(t."id" AS BIGINT), 1), 1),
      COALESCE(
        FNV_HASH((
          COLLATE(CAST(b."name" AS VARCHAR(65535)), 'case_sensitive') || CHR(1)
        ), 2),
        2
      )
    ),
    COALESCE(FNV_HASH(CAST(b."at" AS TIMESTAMP), 3), 3)
  ) % 9223372036854775807 AS BIGINT) AS "_onerow_hash"
FROM "public"."orders" AS t, (
  SELECT
    *
  FROM "_onerow_classified_x" AS r
  WHERE
    "_onerow_outcome" IN (1, 2)
) AS b
WHERE
  b."id" = t."id"
UNION ALL
SELECT
  "id" AS "id",
  CAST(NULL AS VARCHAR(65535)) AS "name",
  CAST(NULL AS TIMESTAMP) AS "at",
  CAST(1 AS BIGINT) AS "_onerow_step",
  CAST(FNV_HASH(
    FNV_HASH(
      COALESCE(FNV_HASH(CAST("id" AS BIGINT), 1), 1),
      COALESCE(
        FNV_HASH((
          COLLATE(CAST("name" AS VARCHAR(65535)), 'case_sensitive') || CHR(1)
        ), 2),
        2
      )
    ),
    COALESCE(FNV_HASH(CAST("at" AS TIMESTAMP), 3), 3)
  ) % 9223372036854775807 AS BIGINT) AS "_onerow_hash"
FROM (
  SELECT
    CAST(b."id" AS BIGINT) AS "id",
    CAST(b."name" AS VARCHAR(65535)) AS "name",
    CAST(b."at" AS TIMESTAMP) AS "at"
  FROM (
    SELECT
      "id" AS "id",
      "name" AS "name",
      "at" AS "at"
    FROM (
      SELECT
        *
      FROM "_onerow_classified_x" AS r
      WHERE
        "_onerow_outcome" IN (0)
    ) AS r
  ) AS b("id", "name", "at")
) AS r;
UPDATE "public"."orders" AS t SET "name" = b."name", "at" = b."at"
FROM (
  SELECT
    *
  FROM "_onerow_classified_x" AS r
  WHERE
    "_onerow_outcome" IN (1, 2)
) AS b
WHERE
  b."id" = t."id";
INSERT INTO "public"."orders" (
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
  FROM "_onerow_classified_x" AS r
  WHERE
    "_onerow_outcome" IN (0)
) AS r;
-- new table
CREATE TABLE "public"."fresh" (
  "id" BIGINT,
  "name" VARCHAR(65535),
  "at" TIMESTAMP
)
SORTKEY("at");
INSERT INTO "public"."fresh" (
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
  FROM "_onerow_staged_x" AS r
) AS n;
